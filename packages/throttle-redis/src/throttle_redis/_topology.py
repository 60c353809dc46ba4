"""Which server holds a key: the only one, the one that Sentinel names, or a cluster's."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any

from redis import exceptions
from redis.crc import key_slot

from ._steps import FAILURES, Node, Steps, command

AddressRemap = Callable[[tuple[str, int]], tuple[str, int]]

_ASKING = command(b"ASKING")
_MAX_REDIRECTS = 8
_PAUSE = 0.005


class Topology(ABC):
    def shards(self, keys: Sequence[str]) -> Sequence[Sequence[str]]:
        """The keys in groups, each of which one command can name."""
        return [keys] if keys else []

    @abstractmethod
    def primaries(self) -> Steps[list[Node]]: ...

    @abstractmethod
    def send(self, key: str, packed: bytes) -> Steps[Any]:
        """Send a command to the owner of this key. It is sent again only if it did not run."""


class OneServer(Topology):
    def __init__(self, node: Node) -> None:
        self._node = node

    def __str__(self) -> str:
        return str(self._node)

    def primaries(self) -> Steps[list[Node]]:
        yield from ()
        return [self._node]

    def send(self, key: str, packed: bytes) -> Steps[Any]:
        return (yield self._node, packed, 1)


class _Discovered(Topology):
    """A topology that has to be learnt, from whichever of some servers answers."""

    def __init__(self, informants: list[Node], question: bytes, trusted_for: float) -> None:
        self._informants = informants
        self._question = question
        self._trusted_for = trusted_for
        self._primaries: list[Node] = []
        self._ask_at = 0.0

    @abstractmethod
    def _learn(self, informant: Node, answer: Any) -> None: ...

    def primaries(self) -> Steps[list[Node]]:
        self._doubt()
        yield from self._keep_current()
        return self._primaries

    def _doubt(self) -> None:
        self._ask_at = 0.0

    def _keep_current(self) -> Steps[None]:
        if self._primaries and monotonic() < self._ask_at:
            return
        self._ask_at = monotonic() + self._trusted_for  # First, so that only one request asks.
        informants = self._informants
        for node in informants:
            try:
                return self._learn(node, (yield node, self._question, 1))
            except FAILURES as error:
                self._informants = [other for other in self._informants if other != node] + [node]
                # After a timeout this request has waited enough; the next asks another server.
                if isinstance(error, exceptions.TimeoutError) or node == informants[-1]:
                    if self._primaries:
                        return None
                    raise
        return None


class Sentinel(_Discovered):
    def __init__(self, sentinels: list[Node], service: str) -> None:
        # A primary that was replaced may go on taking writes for a while, so ask every second.
        question = command(b"SENTINEL", b"get-master-addr-by-name", service.encode())
        super().__init__(sentinels, question, trusted_for=1.0)
        self._service = service

    def __str__(self) -> str:
        return f"{self._service} under Sentinel at {', '.join(map(str, self._informants))}"

    def send(self, key: str, packed: bytes) -> Steps[Any]:
        yield from self._keep_current()
        try:
            return (yield self._primaries[0], packed, 1)
        except exceptions.ReadOnlyError:
            return (yield (yield from self.primaries())[0], packed, 1)
        except (exceptions.ConnectionError, exceptions.TimeoutError):
            self._doubt()
            raise

    def _learn(self, informant: Node, answer: Any) -> None:
        if not answer:
            raise exceptions.ResponseError(f"this Sentinel has no service {self._service!r}")
        self._primaries = [Node(answer[0].decode(), int(answer[1]))]


class Cluster(_Discovered):
    def __init__(self, seeds: list[Node], timeout: float, remap: AddressRemap | None = None):
        super().__init__(seeds, command(b"CLUSTER", b"SLOTS"), trusted_for=float("inf"))
        self._seeds = seeds
        self._timeout = timeout
        self._remap = remap or (lambda address: address)
        self._ranges: list[tuple[int, Node]] = []

    def __str__(self) -> str:
        return f"the cluster at {', '.join(map(str, self._seeds))}"

    def shards(self, keys: Sequence[str]) -> Sequence[Sequence[str]]:
        by_slot: dict[int, list[str]] = {}
        for key in keys:
            by_slot.setdefault(key_slot(key.encode()), []).append(key)
        return list(by_slot.values())

    def send(self, key: str, packed: bytes) -> Steps[Any]:
        yield from self._keep_current()
        slot = key_slot(key.encode())
        node, asking, redirects = self._owner(slot), False, 0
        deadline = monotonic() + self._timeout
        while True:
            try:
                return (yield (node, _ASKING + packed, 2) if asking else (node, packed, 1))
            except exceptions.AskError as redirect:
                redirects += 1
                if redirects > _MAX_REDIRECTS:
                    raise exceptions.ResponseError("the nodes disagree on a slot") from None
                node = self._node(redirect.host, redirect.port, node)
                asking = not isinstance(redirect, exceptions.MovedError)
                if not asking:
                    self._doubt()
            except exceptions.TryAgainError:
                # The slot is being moved, and this command's keys are not all on one side yet.
                if monotonic() >= deadline:
                    raise
                yield _PAUSE
                node, asking, redirects = self._owner(slot), False, 0
            except (
                exceptions.ConnectionError,
                exceptions.TimeoutError,
                exceptions.ClusterDownError,
            ):
                self._informants = sorted(self._informants, key=node.__eq__)
                self._doubt()
                raise

    def _owner(self, slot: int) -> Node:
        ranges = self._ranges
        return ranges[bisect_right(ranges, slot, key=lambda each: each[0]) - 1][1]

    def _node(self, host: str | None, port: int, told_by: Node) -> Node:
        # A node that does not know its own address leaves it out.
        return Node(*self._remap((host, port))) if host else Node(told_by.host, port)

    def _learn(self, informant: Node, answer: Any) -> None:
        if not answer:
            raise exceptions.ResponseError("the cluster has no slots assigned")
        self._ranges = sorted(
            (first, self._node(owner[0] and owner[0].decode(), owner[1], informant))
            for first, _last, owner, *_replicas in answer
        )
        self._primaries = list(dict.fromkeys(node for _, node in self._ranges))
        self._informants = list(dict.fromkeys([informant, *self._primaries, *self._seeds]))
