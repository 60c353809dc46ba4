"""Which node of a Redis Cluster holds a key, as hash slots move and nodes fail."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from time import monotonic
from typing import Any

from redis import exceptions
from redis.crc import key_slot

from ._resp import command
from ._steps import (
    Call,
    LateHandler,
    Node,
    Steps,
    is_partial,
    note_step,
    out_of_time,
    partial_if,
    report_not_sent,
)
from ._topology import Discovered

AddressRemap = Callable[[tuple[str, int]], tuple[str, int]]

_ASKING = command(b"ASKING")
_FAILURES_TO_OPEN = 3
_MAX_REDIRECTS = 8
_PAUSE = 0.005
_UNKNOWN_HOST = "?"


class Cluster(Discovered):
    is_sharded = True

    def __init__(self, seeds: list[Node], timeout: float, remap: AddressRemap | None = None):
        super().__init__(seeds, command(b"CLUSTER", b"SLOTS"), trusted_for=float("inf"))
        self._seeds = seeds
        self._timeout = timeout
        self._health = _NodeHealth(timeout)
        self._remap = remap or (lambda address: address)
        self._ranges: list[tuple[int, Node]] = []

    def __str__(self) -> str:
        return f"the cluster at {', '.join(map(str, self._seeds))}"

    def send(
        self, key: str, packed: bytes, now: int | None = None, on_late: LateHandler | None = None
    ) -> Steps[Any]:
        if self._is_stale():
            yield from self._discover()
        slot = key_slot(key.encode())
        node, asking, redirects = self._owner(slot), False, 0
        deadline = monotonic() + self._timeout
        while True:
            call = (node, _ASKING + packed, 2, on_late) if asking else (node, packed, 1, on_late)
            try:
                return (yield from self._call(call, now))
            except exceptions.AskError as redirect:
                if redirect.host == _UNKNOWN_HOST and monotonic() < deadline:
                    yield _PAUSE  # Only the map of slots has that node's address, once it moves.
                    yield from self._discover()
                    node, asking = self._owner(slot), False
                    continue
                if redirect.host == _UNKNOWN_HOST:
                    report_not_sent(call)
                    raise out_of_time(self._timeout) from None
                redirects += 1
                if redirects > _MAX_REDIRECTS:
                    raise exceptions.ResponseError("the nodes disagree on a slot") from None
                node = self._node(redirect.host, redirect.port, node)
                asking = not isinstance(redirect, exceptions.MovedError)
                if not asking:
                    self._doubt()
            except exceptions.TryAgainError as error:
                # The slot is being moved, and this command's keys are not all on one side yet.
                if monotonic() >= deadline:
                    report_not_sent(call)
                    raise partial_if(True, error) from None
                yield _PAUSE
                node, asking, redirects = self._owner(slot), False, 0
            except exceptions.ClusterDownError:
                self._doubt()
                raise

    def _call(self, call: Call, now: int | None) -> Steps[Any]:
        """Make a call through its node's breaker. A call with no `now` is always tried."""
        node, health = call[0], self._health
        earlier_failures = health.failures(node)
        if earlier_failures and now is not None and not health.allows_call(node, now):
            report_not_sent(call)
            skipped = note_step(exceptions.ConnectionError("it is not answering"), call)
            raise partial_if(health.any_healthy(self._primaries), skipped)
        try:
            reply = yield call
        except exceptions.ResponseError:
            health.answered(node)  # NOSCRIPT or a redirect: what follows must be let through.
            raise
        except (exceptions.ConnectionError, exceptions.TimeoutError) as error:
            if is_partial(error):
                raise
            health.failed(node, now, earlier_failures)
            self._sources = sorted(self._sources, key=node.__eq__)
            self._doubt()
            raise partial_if(health.any_healthy(self._primaries), error) from None
        health.answered(node)
        return reply

    def _owner(self, slot: int) -> Node:
        ranges = self._ranges
        return ranges[bisect_right(ranges, slot, key=itemgetter(0)) - 1][1]

    def _node(self, host: str | None, port: int, told_by: Node) -> Node:
        # A node that does not know its own address leaves it out.
        return Node(*self._remap((host, port))) if host else Node(told_by.host, port)

    def _learn(self, source: Node, answer: Any) -> None:
        if not answer:
            raise exceptions.ResponseError("the cluster has no slots assigned")
        self._ranges = sorted(
            (first, self._node(_host_of(*owner), owner[1], source))
            for first, _last, owner, *_replicas in answer
        )
        self._primaries = list(dict.fromkeys(node for _, node in self._ranges))
        self._sources = list(dict.fromkeys([source, *self._primaries, *self._seeds]))


class _NodeHealth:
    """A breaker for each node of a cluster.

    The core's breaker is for the whole store. While the other nodes answer it would keep closing,
    and every request for a frozen node would wait; or it would open, and stop counting for all.
    """

    def __init__(self, timeout: float) -> None:
        self._pause = max(1000, round(2000 * timeout))
        self._failing: dict[Node, tuple[int, int]] = {}
        """Failures in a row, and when the node was last tried."""

    def allows_call(self, node: Node, now: int) -> bool:
        failures, tried_at = self._failing.get(node, (0, now))
        if failures < _FAILURES_TO_OPEN:
            return True
        if abs(now - tried_at) < self._pause:
            return False
        self._failing[node] = failures, now
        return True

    def failures(self, node: Node) -> int:
        return self._failing.get(node, (0, 0))[0]

    def failed(self, node: Node, now: int | None, failures_before: int) -> None:
        """Count a failure. Calls that were on their way together fail as one."""
        failures, tried_at = self._failing.get(node, (0, 0))
        self._failing[node] = max(failures, failures_before + 1), tried_at if now is None else now

    def answered(self, node: Node) -> None:
        self._failing.pop(node, None)

    def any_healthy(self, nodes: Iterable[Node]) -> bool:
        return any(node not in self._failing for node in nodes)


def _host_of(endpoint: bytes | None, port: int, id: bytes = b"", more: Sequence[bytes] = ()) -> str:
    """Read a node's host. One that should announce a name and has none says "?", then its IP."""
    host = (endpoint or b"").decode()
    details = dict(zip(more[::2], more[1::2], strict=True))
    return details.get(b"ip", b"").decode() if host == _UNKNOWN_HOST else host
