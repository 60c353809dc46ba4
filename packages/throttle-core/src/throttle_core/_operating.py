"""`limiter.controls`: the calls that add, list and remove controls."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from ._base.checks import several
from ._base.errors import ConfigError, bad_option
from ._base.rates import Duration, bare_number, parse_duration, parse_rates
from ._checking.engine import Engine
from ._controls.document import Control
from ._controls.replica import ControlsReplica, name_of
from ._http.addresses import network_text, parse_address, parse_network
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


class Controls:
    """Blocks, allows and overrides that reach every worker within about a second, with no deploy.

    The limiter needs `controls=True`. Every control lasts for a `duration`, such as "1h", and
    adding one again replaces it. Each call raises `StoreError` if the store did not confirm it.
    """

    def __init__(self, engine: Engine, to_milliseconds: Callable[[float | None], int]) -> None:
        self._engine = engine
        self._to_milliseconds = to_milliseconds

    def block(
        self,
        address: Address = None,
        *,
        key: Key | None = None,
        duration: Duration,
        now: float | None = None,
    ) -> Control:
        """Answer 403 to an address or a CIDR, or to whatever is charged under `key`."""
        return run(self._block(address, key, duration, now))

    async def ablock(
        self,
        address: Address = None,
        *,
        key: Key | None = None,
        duration: Duration,
        now: float | None = None,
    ) -> Control:
        """The async version of `block`."""
        return await arun(self._block(address, key, duration, now))

    def allow(
        self,
        address: Address = None,
        *,
        key: Key | None = None,
        duration: Duration,
        now: float | None = None,
    ) -> Control:
        """Free an address, a CIDR or a value of the limiter's own key from every limit.

        A block of the same client wins.
        """
        return run(self._allow(address, key, duration, now))

    async def aallow(
        self,
        address: Address = None,
        *,
        key: Key | None = None,
        duration: Duration,
        now: float | None = None,
    ) -> Control:
        """The async version of `allow`."""
        return await arun(self._allow(address, key, duration, now))

    def override(
        self,
        rule: str | Rule,
        limit: _Rates,
        *,
        key: Asked = None,
        duration: Duration,
        now: float | None = None,
    ) -> Control:
        """Give a rule other rates: for everybody, or for one `key`, which is read as in `hit`."""
        return run(self._override(rule, limit, key, duration, now))

    async def aoverride(
        self,
        rule: str | Rule,
        limit: _Rates,
        *,
        key: Asked = None,
        duration: Duration,
        now: float | None = None,
    ) -> Control:
        """The async version of `override`."""
        return await arun(self._override(rule, limit, key, duration, now))

    def list(self, *, now: float | None = None) -> _Controls:
        """Return the controls in force, as the store has them."""
        return run(self._get_replica().read(self._to_milliseconds(now)))

    async def alist(self, *, now: float | None = None) -> _Controls:
        """The async version of `list`."""
        return await arun(self._get_replica().read(self._to_milliseconds(now)))

    def remove(self, id: str, *, now: float | None = None) -> bool:
        """End the control with this `id`. Return False if there is none."""
        return run(self._remove(id, now))

    async def aremove(self, id: str, *, now: float | None = None) -> bool:
        """The async version of `remove`."""
        return await arun(self._remove(id, now))

    def _get_replica(self) -> ControlsReplica:
        if self._engine.controls is None:
            raise ConfigError("this limiter reads no controls: give it controls=True, and deploy")
        return self._engine.controls

    def _block(
        self, address: Address, key: Key | None, duration: Duration, now: float | None
    ) -> Steps[Control]:
        target = _target(address, key)
        if isinstance(key, str) and parse_address(key.partition("/")[0]):
            # What is counted by address is charged under this key too.
            with suppress(ConfigError):
                target["address"] = _network(self._engine.planner.clients.find_named(key).address)
        return self._add("block", target, duration, now)

    def _allow(
        self, address: Address, key: Key | None, duration: Duration, now: float | None
    ) -> Steps[Control]:
        target = _target(address, key)
        if key is not None and self._engine.planner.identities.key is None:
            raise ConfigError(
                "only a value of the limiter's own key= can be allowed, and this limiter has no "
                "key=. A rule's key cannot be allowed, because a client could make it up. Allow an "
                "address, or override the rule for that key"
            )
        return self._add("allow", target, duration, now)

    def _override(
        self, named: str | Rule, limit: _Rates, key: Asked, duration: Duration, now: float | None
    ) -> Steps[Control]:
        planner = self._engine.planner
        rule, *others = self._engine.planner.rule_set.find(named)
        if others:
            raise bad_option("rule", named, "override one rule at a time")
        planner.check(rule, parse_rates(limit, rule.parsed.period))
        if (units := bare_number(limit)) is not None:
            limit = f"{units}/{rule.parsed.period}ms"
        target = {"rule": rule.name, "limit": " ".join("; ".join(_lines(limit)).split())}
        if key is not None:
            identity = None if is_empty(key) else planner.identities.identify(rule, key)[0]
            if identity is None:
                raise ConfigError("the key is empty: name a client, or leave it out for all")
            name = name_of(identity)
            target |= (
                {"key": name}
                if is_custom(identity) or identity[0] == NAMED_PEER
                else {"address": _network(name)}
            )
            # A request's key may have fallen back to the limiter's, which may be a secret.
            if rule.show_key and "key" in target and not isinstance(key, Request):
                target["shown_key"] = show_identity(identity, True)[:_LONGEST_SHOWN_KEY]
        return self._add("override", target, duration, now)

    def _add(
        self, kind: str, target: dict[str, str], duration: Duration, now: float | None
    ) -> Steps[Control]:
        at = self._to_milliseconds(now)
        self._engine.warn_of_no_server(f"limiter.controls.{kind}()", kind)
        new = Control(kind, (at + parse_duration("duration", duration)) / 1000, **target)
        yield from self._get_replica().edit(
            lambda controls: [*(each for each in controls if each.id != new.id), new], at
        )
        return new

    def _remove(self, id: str, now: float | None) -> Steps[bool]:
        if not isinstance(id, str):
            raise bad_option("id", id, "pass a control's id")
        self._engine.warn_of_no_server("limiter.controls.remove()", "controls --remove")
        wanted, at = id.strip().lower(), self._to_milliseconds(now)
        if all(each.id != wanted for each in (yield from self._get_replica().read(at))):
            return False
        yield from self._get_replica().edit(
            lambda controls: [each for each in controls if each.id != wanted], at
        )
        return True


def _target(address: Address, key: Key | None) -> dict[str, str]:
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


def _lines(limit: _Rates) -> list[str]:
    return [line for text in several(limit) for line in text.splitlines() if line.strip()]
