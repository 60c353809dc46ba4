"""What one client has used of each rule."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

from throttle_core import Decision, Quota, Reason, Request, Rule, StoreError
from throttle_core.views import Site, fold_name
from throttle_monitor import Row
from throttle_tools import RuleDescription, build_probe, copy_limiter

from ._clients import Client, Key, find_digest, parse_client

EVERYONE = "*"


@dataclass
class Usage:
    """One client under one rule.

    Attributes:
        rule: The rule with no `key=` and no conditions, so that it needs no real request.
        key: Whom to name to that rule, in a `reset` or an `override`.
        quotas: Its rates, as they stand.
        knows_limit: False if only a real request could tell the limit, and so only `used` is true.
        is_overridden: Whether an override has set the rates.
        is_shared: Whether all clients have this counter together.
        failure: The type of the error that one of the rule's `from_key` functions raised.
        address: For a login's count of one account from one address, that address.
    """

    rule: Rule
    key: Key | Request = field(repr=False)
    quotas: tuple[Quota, ...] = ()
    knows_limit: bool = True
    is_overridden: bool = False
    is_shared: bool = False
    failure: str = ""
    address: str = ""

    @property
    def banned_until(self) -> float:
        return max((each.banned_until or 0 for each in self.quotas if not each.dry_run), default=0)

    @property
    def is_counted(self) -> bool:
        return bool(self.banned_until) or any(quota.used for quota in self.quotas)

    @property
    def is_login(self) -> bool:
        return self.rule.name.startswith("login:")

    @property
    def is_refusing(self) -> bool:
        return self.knows_limit and any(q.refused and not q.dry_run for q in self.quotas)

    @property
    def shows_key(self) -> bool:
        """Whether monitors show the client as it is."""
        return self.rule.show_key or isinstance(self.key, Request)

    @property
    def wait(self) -> int:
        """The seconds until a request would pass. It is 0 for a slot, and for a limit of 0."""
        return max((q.reset for q in self.quotas if q.refused and q.period and q.limit), default=0)

    def hide_key(self) -> "Usage":
        return replace(self, rule=self.rule.replace(show_key=False))


class Inspector:
    """Reads a limiter's counters without a real request, through copies that have no callbacks.

    Attributes:
        limiter: A copy that takes a `Usage`'s rule and key.
    """

    def __init__(self, site: Site) -> None:
        self._site, limiter = site, site.limiter
        bare = dict.fromkeys(["limit", "period", "rules", "key", "safelist", "blocklist"])
        self.limiter = copy_limiter(
            limiter, store=limiter.store, enabled=True, clock=lambda: limiter.clock(), **bare
        )
        self._uncontrolled = copy_limiter(self.limiter, controls=False)

    def resolve_commas(self, client: Client, typed: str, rules: list[RuleDescription]) -> Client:
        """Return a tuple as the single key that was typed, if something is counted under that."""
        if isinstance(client.key, tuple):
            single = replace(client, text=typed, key=typed)
            if any(usage.is_counted for usage in self.list_usage(single, rules, [])):
                return single
        return client

    def list_usage(
        self, client: Client, rules: Iterable[RuleDescription], rows: Sequence[Row]
    ) -> list[Usage]:
        """Return each rule that counts this kind of client or has counted it, the worst first.

        `rows` are the monitor's, which tell from where somebody has tried to sign in.

        Raises:
            StoreError: The store did not answer.
        """
        if client.kind not in ("address", "key"):
            return []
        found = []
        for each in rules:
            if each.rule in self._site.login_rules:
                logins = self._look_up_login(client, each, rows)
                found += [usage for usage in logins if usage.is_counted or usage.address]
            else:
                found += self._look_up(client, each)
        if any(each.is_counted and not each.is_shared for each in found):
            # It is another rule's key, unless the monitor has seen it under the rule that failed.
            seen = {row.rule for row in rows if client.is_named(row.client)}
            found = [each for each in found if not each.failure or each.rule.name in seen]
        return sorted(
            found, key=lambda u: (not u.banned_until, not u.is_refusing, not u.is_counted)
        )

    def find_list(self, client: Client) -> str | None:
        """Return "safelist" or "blocklist", if that option holds the client's address."""
        for name in ("safelist", "blocklist") if client.kind == "address" else ():
            given = self._site.limiter.options[name]
            entries = given if isinstance(given, list | tuple | set | frozenset) else [given]
            addresses = [each for each in entries if each and not callable(each)]
            lists = copy_limiter(self._uncontrolled, **{name: addresses})
            request = replace(client.as_peer(), path="/a path that no list holds")
            if lists.peek(None, request).reason is not Reason.UNLIMITED:
                return name
        return None

    def detach(self, rule: Rule) -> Rule:
        """Return the rule as a `Usage` holds it."""
        unconditional = dict.fromkeys(["key", "when", "path", "methods"])
        algorithm = self._site.limiter.find_algorithm(rule)
        cost = 1 if callable(rule.cost) else rule.cost
        return rule.replace(name=rule.name, algorithm=algorithm, cost=cost, **unconditional)

    def _look_up(self, client: Client, described: RuleDescription) -> list[Usage]:
        rule = self.detach(described.rule)
        if described.counts_by == "everyone":
            usage = replace(self._read(rule, EVERYONE), is_shared=client.text != EVERYONE)
            return [usage] if usage.is_counted or not usage.is_shared else []
        # A key may fall back to the address, or be one. App code may charge any rule with any text.
        by_key = described.counts_by != "address"
        keys: list[Key | Request] = [client.key]
        if client.kind == "address" or not by_key:
            keys.insert(0, client.as_peer())
        found = [self._read(rule, key) for key in keys]
        is_for_this_kind = by_key == (client.kind == "key")
        return [each for each in found if each.is_counted] or found[:is_for_this_kind]

    def _look_up_login(
        self, client: Client, described: RuleDescription, rows: Sequence[Row]
    ) -> list[Usage]:
        """A login counts under the folded name, alone and together with each address."""
        if client.kind == "address":
            return self._look_up(client, described)
        rule = self.detach(described.rule)
        if isinstance(client.key, tuple):
            name, peer = fold_name(client.key[0]), parse_client(self._site, client.key[-1])
            keys: list[Key] = [(name, peer.text), name]
            return [*(self._read(rule, key) for key in keys), *self._look_up(peer, described)]
        found = [self._read(rule, name := fold_name(client.key))]
        for row in rows:
            if (
                row.rule == rule.name
                and row.address
                and row.client == find_digest(pair := (name, row.address))
            ):
                found.append(replace(self._read(rule, pair), address=row.address))
        return found

    def _read(self, rule: Rule, key: Key | Request) -> Usage:
        asked = build_probe(rule, self.limiter) if callable(rule.limit) else rule
        # The period under way has its end stored, so any anchor will do for one that is computed.
        keyed = asked.on(key, anchor=date.today() if callable(asked.anchor) else None)
        try:
            decision = self.limiter.peek(keyed)
            is_overridden = any(each.kind == "override" for each in decision.controls)
            if decision.controls and not is_overridden:  # A block or an allow hides the counts.
                decision = self._uncontrolled.peek(keyed)
        except Exception as error:  # The app's own. Its message may hold the key.
            return Usage(rule, key, failure=type(error).__name__)
        knows_limit = asked is rule or is_overridden
        return Usage(rule, key, _select_quotas(decision, knows_limit), knows_limit, is_overridden)


def _select_quotas(decision: Decision, knows_limit: bool) -> tuple[Quota, ...]:
    if decision.degraded:
        raise StoreError("the store stopped answering")
    if knows_limit:
        return decision.quotas
    return tuple(each for each in decision.quotas if each.used) or decision.quotas[:1]
