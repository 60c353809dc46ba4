"""What an operator can do. Each action returns the words that confirm it."""

from collections.abc import Sequence
from typing import TypedDict

from throttle_core import Action, ConfigError, Limiter, Request, Rule, StoreError

from ._clients import Client, Key, overlap
from ._http import Call
from ._usage import Usage

_FOLLOW = "Every worker follows within a second."


class BadEntry(Exception):
    """A form cannot be used as it is.

    Attributes:
        field: The name of the field at fault. It is "confirm" if the operator has to be asked.
        message: What to show beside the field.
    """

    def __init__(self, field: str, message: str) -> None:
        super().__init__(field)
        self.field, self.message = field, message


class _Terms(TypedDict):
    duration: str
    by: str
    note: str


def block(call: Call, limiter: Limiter, client: Client, own_address: str) -> str:
    terms = _read_terms(call)
    if overlap(client.network, own_address) and not call.get_field("confirm"):
        raise BadEntry(
            "confirm",
            f"This would block your own address, {own_address}. You would lose the site, and any "
            "console that it serves, until the block ends or is removed with the throttle command.",
        )
    if client.network:
        limiter.controls.block(client.text, **terms)
    else:
        limiter.controls.block(key=client.key, **terms)
    return f"Blocked. {_FOLLOW}"


def allow(call: Call, limiter: Limiter, client: Client) -> str:
    if client.network:
        limiter.controls.allow(client.text, **_read_terms(call))
    else:
        limiter.controls.allow(key=client.key, **_read_terms(call))
    return f"Allowed past every limit. {_FOLLOW}"


def override(call: Call, limiter: Limiter, rule: Rule, key: Key | Request | None) -> str:
    """With no `key`, the new limit is for every client."""
    try:
        rates = Rule(limit := call.get_field("limit"), name=rule.name).rates or ()
    except ConfigError:
        raise BadEntry("limit", "Write a limit like 500/minute or 5 at once.") from None
    try:
        limiter.controls.override(rule, limit, key=key, **_read_terms(call))
    except ConfigError as error:
        raise BadEntry("limit", f"That does not suit this rule: {error}.") from None
    # A rule has one counter for each period.
    is_new = rule.rates and {each for _, each in rates} - {each for _, each in rule.rates}
    warning = " The rule had no rate of that period, so its count starts from zero."
    return f"The limit is changed. {_FOLLOW}{warning if is_new else ''}"


def reset(call: Call, limiter: Limiter, usages: Sequence[Usage]) -> str:
    """Forget a client's count and ban under the rule that the form names."""
    named = call.get_field("rule"), call.get_field("address")
    found = [
        each for each in usages if (each.rule.name, each.address) == named and not each.is_shared
    ]
    if not (counted := [each for each in found if each.is_counted]):
        return "Nothing was counted under that rule any more, so there was nothing to reset."
    for usage in counted:
        if not limiter.reset(usage.rule, usage.key):
            raise StoreError("the store did not confirm the reset")
        kind = "unban" if usage.banned_until else "reset"
        limiter.controls.record(kind, usage.rule, usage.key, by=call.operator)
    done = "The ban is lifted, and the count" if kind == "unban" else "The count"
    return f"{done} is back at zero. {_FOLLOW}"


def remove(call: Call, limiter: Limiter) -> str:
    if limiter.controls.remove(call.get_field("control"), by=call.operator):
        return f"Removed. {_FOLLOW}"
    return "That control had ended already."


def _read_terms(call: Call) -> _Terms:
    duration, note = call.get_field("duration"), " ".join(call.get_field("note").split())
    try:
        if duration.isdecimal():  # It would be seconds, and few people mean that.
            raise BadEntry("duration", f"Add a unit, as in {duration[:4]} minutes.")
        Rule(1, period=duration)
    except ConfigError:
        raise BadEntry("duration", "Write a duration like 15 minutes, 1 hour or 3 days.") from None
    if len(note) > (longest := Action.LONGEST_NOTE):
        raise BadEntry("note", f"Use at most {longest} characters. This has {len(note):,}.")
    return {"duration": duration, "by": call.operator, "note": note}
