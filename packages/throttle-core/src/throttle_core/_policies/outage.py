"""What becomes of a call when the store cannot be asked."""

from .._config.checks import POLICIES_BY_STRICTNESS, StoreErrorPolicy
from .._stores.guarded import GuardedStore
from .call import Call
from .charges import Charge


def apply_outage_policy(
    call: Call, limiters_choice: StoreErrorPolicy | None, store: GuardedStore
) -> Call:
    """Follow the strictest `on_store_error` among the call's rules."""

    def choose(charge: Charge) -> StoreErrorPolicy:
        default: StoreErrorPolicy = "local" if charge.is_a_guard or store.must_count else "allow"
        return charge.rule.on_store_error or limiters_choice or default

    choices = [
        choose(charge)
        for charge, _ in call.parts
        # A rule that could not have refused has no say. A rule that costs nothing can still ban.
        if not charge.rule.dry_run and (charge.cost or charge.rule.ban)
    ]
    strictest = max(choices, key=POLICIES_BY_STRICTNESS.index, default="allow")
    if strictest == "local":
        call = call.without(lambda charge, _: choose(charge) == "allow")
        call.outcome = store.apply_locally(call.batch)
    call.allowed = call.outcome.admitted if call.outcome else strictest == "allow"
    call.degraded = True
    return call
