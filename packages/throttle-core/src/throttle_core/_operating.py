"""`limiter.controls`: the calls that add, list and remove controls, and their history."""

from collections.abc import Callable, Sequence
from functools import partial

from ._base.checks import choice, several
from ._base.errors import ConfigError, StoreError, bad_option, log
from ._base.rates import Duration, bare_number, parse_duration, parse_rates
from ._checking.engine import Engine
from ._controls.document import Action, Control, add_to_history, read_history, rewrite
from ._controls.replica import ControlsReplica, name_of
from ._http.addresses import NO_ADDRESS, network_text, parse_network
from ._http.identity import NAMED_PEER, Key, identity_of_key, is_custom, is_empty, show_identity
from ._http.request import Request
from ._rules.router import IpObject
from ._rules.rule import Rule
from ._rules.rule_set import Asked
from ._stores.protocol import Steps, arun, run

Address = str | IpObject | None
_Rates = str | int | Sequence[str]
_LONGEST_SHOWN_KEY = 200
_Controls = list[Control]
_Actions = list[Action]
_Target = dict[str, str]


class Controls:
    """Blocks, allows and overrides that reach every worker within about a second, with no deploy.

    The limiter needs `controls=True`. Every control lasts for a `duration`, such as "1h", and
    adding one again replaces it. Each call raises `StoreError` if the store did not confirm it.

    `by` says who makes a change, in up to 100 characters, and `note` says why, in up to 200. Only
    a change that has either enters the `history`, so an app's automatic blocks do not flood it.
    """

    def __init__(self, engine: Engine, to_milliseconds: Callable[[float | None], int]) -> None:
        self._engine = engine
        self._to_milliseconds = to_milliseconds
        self._history_key = engine.keys.of_controls + ":history"

    def block(
        self,
        address: Address = None,
        *,
        key: Key | None = None,
        duration: Duration,
        by: str = "",
        note: str = "",
        now: float | None = None,
    ) -> Control:
        """Answer 403 to an address or a CIDR, or to whatever is charged under `key`."""
        return run(self._add("block", self._blocked(address, key), duration, by, note, now))

    async def ablock(
        self,
        address: Address = None,
        *,
        key: Key | None = None,
        duration: Duration,
        by: str = "",
        note: str = "",
        now: float | None = None,
    ) -> Control:
        """The async version of `block`."""
        return await arun(self._add("block", self._blocked(address, key), duration, by, note, now))

    def allow(
        self,
        address: Address = None,
        *,
        key: Key | None = None,
        duration: Duration,
        by: str = "",
        note: str = "",
        now: float | None = None,
    ) -> Control:
        """Free an address, a CIDR or a value of the limiter's own key from every limit.

        A block of the same client wins.
        """
        return run(self._add("allow", self._allowed(address, key), duration, by, note, now))

    async def aallow(
        self,
        address: Address = None,
        *,
        key: Key | None = None,
        duration: Duration,
        by: str = "",
        note: str = "",
        now: float | None = None,
    ) -> Control:
        """The async version of `allow`."""
        return await arun(self._add("allow", self._allowed(address, key), duration, by, note, now))

    def override(
        self,
        rule: str | Rule,
        limit: _Rates,
        *,
        key: Asked = None,
        duration: Duration,
        by: str = "",
        note: str = "",
        now: float | None = None,
    ) -> Control:
        """Give a rule other rates: for everybody, or for one `key`, which is read as in `hit`."""
        target = self._overridden(rule, limit, key)
        return run(self._add("override", target, duration, by, note, now))

    async def aoverride(
        self,
        rule: str | Rule,
        limit: _Rates,
        *,
        key: Asked = None,
        duration: Duration,
        by: str = "",
        note: str = "",
        now: float | None = None,
    ) -> Control:
        """The async version of `override`."""
        target = self._overridden(rule, limit, key)
        return await arun(self._add("override", target, duration, by, note, now))

    def list(self, *, now: float | None = None) -> _Controls:
        """Return the controls in force, as the store has them."""
        return run(self._get_replica().read(self._to_milliseconds(now)))

    async def alist(self, *, now: float | None = None) -> _Controls:
        """The async version of `list`."""
        return await arun(self._get_replica().read(self._to_milliseconds(now)))

    def remove(self, id: str, *, by: str = "", note: str = "", now: float | None = None) -> bool:
        """End the control with this `id`. Return False if there is none."""
        return run(self._remove(id, by, note, now))

    async def aremove(
        self, id: str, *, by: str = "", note: str = "", now: float | None = None
    ) -> bool:
        """The async version of `remove`."""
        return await arun(self._remove(id, by, note, now))

    def history(self, *, now: float | None = None) -> _Actions:
        """Return the last 200 actions of operators, the latest first. Any limiter has a history."""
        return run(self._read_history(now))

    async def ahistory(self, *, now: float | None = None) -> _Actions:
        """The async version of `history`."""
        return await arun(self._read_history(now))

    def record(
        self,
        kind: str,
        rule: str | Rule,
        key: Asked,
        *,
        by: str = "",
        note: str = "",
        now: float | None = None,
    ) -> Action:
        """Add a "reset" or an "unban" to the history, after `limiter.reset(rule, key)` made it."""
        return run(self._record(kind, rule, key, by, note, now))

    async def arecord(
        self,
        kind: str,
        rule: str | Rule,
        key: Asked,
        *,
        by: str = "",
        note: str = "",
        now: float | None = None,
    ) -> Action:
        """The async version of `record`."""
        return await arun(self._record(kind, rule, key, by, note, now))

    def _get_replica(self) -> ControlsReplica:
        if self._engine.controls is None:
            raise ConfigError("this limiter reads no controls: give it controls=True, and deploy")
        return self._engine.controls

    def _blocked(self, address: Address, key: Key | None) -> _Target:
        target = _target(address, key)
        # A rule by address charges such a key to the address. A client may have chosen the key, so
        # one that spells a network must not block that network.
        client = self._engine.planner.clients.find_named(key) if isinstance(key, str) else None
        if client and client.number != NO_ADDRESS:
            target["address"] = _network(client.address)
        return target

    def _allowed(self, address: Address, key: Key | None) -> _Target:
        target = _target(address, key)
        if key is not None and self._engine.planner.identities.key is None:
            raise ConfigError(
                "only a value of the limiter's own key= can be allowed, and this limiter has no "
                "key=. A rule's key cannot be allowed, because a client could make it up. Allow an "
                "address, or override the rule for that key"
            )
        return target

    def _overridden(self, named: str | Rule, limit: _Rates, key: Asked) -> _Target:
        rule = self._find_rule(named, "override")
        period, unit = rule.parsed.period, rule.parsed.unit
        self._engine.planner.check(rule, parse_rates(limit, period, unit=unit))
        if (units := bare_number(limit)) is not None:
            limit = f"{units}/{unit}" if unit else f"{units}/{period}ms"
        lines = [line for text in several(limit) for line in text.splitlines() if line.strip()]
        return self._counted(rule, key) | {"limit": " ".join("; ".join(lines).split())}

    def _find_rule(self, named: str | Rule, verb: str) -> Rule:
        rule, *others = self._engine.planner.rule_set.find(named)
        if others:
            raise bad_option("rule", named, f"{verb} one rule at a time")
        return rule

    def _counted(self, rule: Rule, key: Asked) -> _Target:
        """A rule, and the client that it counts under this key, if any."""
        target = {"rule": rule.name}
        if key is None:
            return target
        identity = None if is_empty(key) else self._engine.planner.identities.identify(rule, key)[0]
        if identity is None:
            raise ConfigError("the key is empty: name a client, or leave it out for all")
        if not (is_custom(identity) or identity[0] == NAMED_PEER):
            return target | {"address": _network(name_of(identity))}
        # A request's key may have fallen back to the limiter's, which may be a secret.
        if rule.show_key and not isinstance(key, Request):
            target["shown_key"] = show_identity(identity, True)[:_LONGEST_SHOWN_KEY]
        return target | {"key": name_of(identity)}

    def _add(
        self, kind: str, target: _Target, duration: Duration, by: str, note: str, now: float | None
    ) -> Steps[Control]:
        at, signature = self._to_milliseconds(now), _sign(by, note)
        self._engine.warn_of_no_server(f"limiter.controls.{kind}()", kind)
        expires = (at + parse_duration("duration", duration)) / 1000
        new = Control(kind, expires, created=at / 1000, **target, **signature)
        yield from self._get_replica().edit(
            lambda controls: [*(each for each in controls if each.id != new.id), new], at
        )
        yield from self._note_change(_build_action(kind, new, signature, at), at)
        return new

    def _remove(self, id: str, by: str, note: str, now: float | None) -> Steps[bool]:
        if not isinstance(id, str):
            raise bad_option("id", id, "pass a control's id")
        self._engine.warn_of_no_server("limiter.controls.remove()", "controls --remove")
        wanted, at, signature = id.strip().lower(), self._to_milliseconds(now), _sign(by, note)
        in_force = {each.id: each for each in (yield from self._get_replica().read(at))}
        if wanted not in in_force:
            return False
        yield from self._get_replica().edit(
            lambda controls: [each for each in controls if each.id != wanted], at
        )
        yield from self._note_change(_build_action("remove", in_force[wanted], signature, at), at)
        return True

    def _note_change(self, action: Action, at: int) -> Steps[None]:
        """The change is in force by now, so a failure here must not say that it is not."""
        try:
            if action.by or action.note:
                yield from self._add_to_history(action, at)
        except StoreError as error:
            log.warning("The controls have changed, but the history may not show it: %s", error)

    def _record(
        self, kind: str, rule: str | Rule, key: Asked, by: str, note: str, now: float | None
    ) -> Steps[Action]:
        kind, at = choice("kind", kind, ("reset", "unban")), self._to_milliseconds(now)
        target = Control(kind, 0, created=None, **self._counted(self._find_rule(rule, kind), key))
        action = _build_action(kind, target, _sign(by, note), at)
        yield from self._add_to_history(action, at)
        return action

    def _read_history(self, now: float | None) -> Steps[_Actions]:
        at = self._to_milliseconds(now)
        return read_history((yield from self._engine.direct_store.get(self._history_key, at)))

    def _add_to_history(self, action: Action, at: int) -> Steps[bytes]:
        add = partial(add_to_history, action, at)
        return rewrite(self._engine.direct_store, self._history_key, add, at)


def _sign(by: str, note: str) -> dict[str, str]:
    """Each becomes one line that any page can encode."""
    signature = {}
    for name, text, longest in ("by", by, Action.LONGEST_BY), ("note", note, Action.LONGEST_NOTE):
        if not isinstance(text, str):
            raise bad_option(name, text, "use text")
        signature[name] = " ".join(text.encode(errors="replace").decode().split())
        if len(signature[name]) > longest:
            raise ConfigError(f"{name}= is too long: use at most {longest} characters")
    return signature


def _build_action(kind: str, control: Control, signature: dict[str, str], at: int) -> Action:
    return Action(
        kind,
        at / 1000,
        f"{control.kind} {control.target}" if kind == "remove" else control.target,
        rule=control.rule,
        address=control.address,
        key=control.key,
        shown_key=control.shown_key,
        limit=control.limit,
        expires=control.expires or None,
        **signature,
    )


def _target(address: Address, key: Key | None) -> _Target:
    if (address is None) == (key is None):
        raise ConfigError("name the client once: by an address or a CIDR, or by its key")
    if address is not None:
        return {"address": _network(address)}
    if is_empty(key):
        raise ConfigError("the key is empty: name a client")
    return {"key": name_of(identity_of_key(key, "a control"))}


def _network(address: object) -> str:
    text = str(address).strip()
    forms = 'an address or a CIDR, like "203.0.113.0/24"; name any other client as a key'
    return network_text(*parse_network("address", text, forms))
