"""The protocol between the limiter and a store. It is frozen: later methods will be optional."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from .._counting.batch import Batch, Outcome


@runtime_checkable
class Store(Protocol):
    """Keeps states (bytes) under keys (printable ASCII with no space, at most 250 characters).

    A store connects on first use, survives a fork and a change of event loop, and reports any
    failure as `StoreError`. Being busy is no failure: contention waits, up to a timeout.
    """

    def apply(self, batch: Batch) -> Outcome:
        """Atomically: read `batch.keys`, call `advance`, make its writes. Return its outcome."""

    def get(self, keys: Sequence[str], now: int) -> Sequence[bytes | None]:
        """The state of each key, in order; None where there is none or it has expired."""

    def delete(self, keys: Sequence[str]) -> None:
        """Forget these keys, whether or not they exist."""

    def clear(self, prefix: str) -> None:
        """Forget every key that starts with this text."""

    def close(self) -> None:
        """Release connections. The next use opens them again."""

    async def aapply(self, batch: Batch) -> Outcome:
        """`apply`, without blocking the event loop."""

    async def aget(self, keys: Sequence[str], now: int) -> Sequence[bytes | None]:
        """`get`, without blocking the event loop."""

    async def adelete(self, keys: Sequence[str]) -> None:
        """`delete`, without blocking the event loop."""

    async def aclear(self, prefix: str) -> None:
        """`clear`, without blocking the event loop."""

    async def aclose(self) -> None:
        """`close`, without blocking the event loop."""


class DefaultStore(Store, Protocol):
    """The store of a limiter that names none. It finds out by itself whom to share with."""

    @property
    def server(self) -> str | None:
        """The address of the server whose workers share it. None while it is one process's."""

    def name_after(self, limiter: Any, app: object) -> None:
        """Learn which limiter it serves, and the app that this was made for, if any."""
