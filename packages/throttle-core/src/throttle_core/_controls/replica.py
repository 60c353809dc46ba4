"""This process's copy of the controls. Requests refresh it; there is no thread."""

from collections.abc import Callable, Iterable, Sequence
from itertools import count

from .._base.errors import StoreError, log
from .._base.processes import make_lock
from .._counting.counter import Stored
from .._http.addresses import IPV6, NO_ADDRESS, Networks
from .._http.clients import Client
from .._http.identity import CUSTOM, NAMED_PEER, PREFLIGHT, digest, is_custom
from .._stores.guard import DirectStore
from .._stores.protocol import Steps
from .document import Control, end_of, read_controls, rewrite, write_controls


class ControlIndex:
    """Blocks, or allows."""

    def __init__(self, controls: Sequence[Control]) -> None:
        self.by_key = {each.key: each for each in controls if each.key}
        self._by_network = {each.network: each for each in controls if each.network}
        self._sizes = sorted({last - first + 1 for first, last in self._by_network})
        self._networks = Networks(self._by_network)

    def find_by_address(self, client: Client) -> Control | None:
        if client.number not in self._networks:
            return None
        starts = ((client.number - client.number % size, size) for size in self._sizes)
        return next(filter(None, (self._by_network.get((n, n + size - 1)) for n, size in starts)))

    def find_by_key(self, identity: str | None) -> Control | None:
        return self.by_key.get(name_of(identity)) if identity and self.by_key else None


class ActiveControls:
    """It never changes: a limiter swaps it for another."""

    def __init__(self, controls: Iterable[Control] = ()) -> None:
        self.controls = controls = list(controls)
        self.blocks = ControlIndex([each for each in controls if each.kind == "block"])
        self.allows = ControlIndex([each for each in controls if each.kind == "allow"])
        self._overrides: dict[str, dict[str, Control]] = {}
        for each in controls:
            if each.kind == "override":
                self._overrides.setdefault(each.rule, {})[each.key or each.address] = each
        self.addresses = Networks(map(_find_range, controls))
        """A client outside these meets no control, as long as it is counted by its address."""

    def find_override(self, rule: str, identity: str) -> Control | None:
        if (overrides := self._overrides.get(rule)) is None:
            return None
        return overrides.get(name_of(identity)) or overrides.get("")


def name_of(identity: str) -> str:
    """As a control holds it: an address as it is, and a key, which may be a secret, as a digest."""
    identity = identity.removeprefix(PREFLIGHT)
    if identity.startswith(NAMED_PEER):  # A rule by address, called with a key that is none.
        identity = CUSTOM + identity[1:]
    return digest(identity) if is_custom(identity) else identity


def _find_range(control: Control) -> tuple[int, int]:
    if control.network:
        return control.network
    # A control by key may name a peer that has no address. An override for all names everybody.
    return NO_ADDRESS, NO_ADDRESS if control.key else 2 * IPV6


_REFRESH_EVERY = 1000
_IN_AN_OUTAGE = 5000
_TOO_OLD = 5000
_SKEW = 5000  # The store's clock may be this far ahead, and so expire the controls early.

Edit = Callable[[list[Control]], list[Control]]


class ControlsReplica:
    """The controls as this process last read them. `on_change` is told of each new set."""

    def __init__(
        self,
        store: DirectStore,
        key: str,
        on_change: Callable[[ActiveControls], None],
    ) -> None:
        self._store, self._breaker, self._key = store, store.breaker, key
        self._on_change = on_change
        self._lock = make_lock()
        self._state: bytes | None = None
        self._stored: list[Control] = []
        self._live: list[Control] = []
        self._read_at = float("-inf")
        self._answered_at = float("-inf")
        self._ticket = count(1).__next__
        self._adopted = 0
        self._is_unread = False
        self.good_for = range(0)
        """The times at which there is nothing to refresh."""

    def refresh(self, now: int) -> Steps[None]:
        """One request a second reads the controls, and the others go on with the copy.

        In a new process, or after an idle spell, each request reads until the store has answered.
        """
        with self._lock.get():
            pause = _IN_AN_OUTAGE if self._breaker.is_open else _REFRESH_EVERY
            if is_due := abs(now - self._read_at) >= pause or self._is_too_old(now):
                self._read_at = now
            self._activate(now)  # One expires on time, though the store is down.
        if not is_due:
            return
        try:
            yield from self.read(now)
        except StoreError as error:
            if not self._is_unread:
                log.warning("The controls cannot be read, so the last copy holds: %s", error)
            self._is_unread = True
        else:
            self._is_unread = False

    def read(self, now: int) -> Steps[list[Control]]:
        ticket = self._ticket()
        state = yield from self._store.get(self._key, now)
        return self._adopt(state, ticket, now)

    def edit(self, change: Edit, now: int) -> Steps[None]:
        def write(state: bytes | None) -> Stored:
            return write_controls(change(self._adopt(state, self._ticket(), now)), now, state)

        new = yield from rewrite(self._store, self._key, write, now)
        self._adopt(new, self._ticket(), now)

    def _adopt(self, state: bytes | None, ticket: int, now: int) -> list[Control]:
        """A reply that was on its way while this process changed a control must not undo that."""
        with self._lock.get():
            stored = self._stored if state == self._state else _parse(state)
            if ticket > self._adopted:
                if state is None and any(end_of(each) > now + _SKEW for each in self._stored):
                    log.warning(
                        "The controls have vanished from the store, so no block, allow or override "
                        "is in force. The store was flushed or evicted them: add them again."
                    )
                self._answered_at = now
                self._state, self._stored, self._adopted = state, stored, ticket
                self._activate(now)
        return [each for each in stored if end_of(each) > now]

    def _activate(self, now: int) -> None:
        live = [each for each in self._stored if end_of(each) > now]
        if live != self._live:
            self._live = live
            self._on_change(ActiveControls(live))
        until = min([self._read_at + _REFRESH_EVERY, *map(end_of, live)])
        times = range(now - _REFRESH_EVERY, int(max(until, now)))
        self.good_for = range(0) if self._is_too_old(now) else times

    def _is_too_old(self, now: int) -> bool:
        """In an outage the copy must do, however old: nobody is kept waiting for a dead store."""
        is_down = self._is_unread or self._breaker.is_open
        return abs(now - self._answered_at) >= _TOO_OLD and not is_down


def _parse(state: bytes | None) -> list[Control]:
    if (controls := read_controls(state)) is None:
        log.warning("The stored controls are damaged, so none is in force. Add the controls again.")
    return controls or []
