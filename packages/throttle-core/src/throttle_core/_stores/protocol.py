"""The protocol between the limiter and a store, and how a call to a store is written only once.

The protocol is frozen: later methods will be optional. `Steps` are a generator that yields each
call to a store, and is sent the result or thrown the error, by sync or by async code.
"""

from collections.abc import Awaitable, Callable, Generator, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar, cast, runtime_checkable

from .._counting.advance import Outcome
from .._counting.batch import Batch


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


Result = TypeVar("Result")


class Step(NamedTuple):
    """A call that may block, in its sync and its async form. Most reach the store; a few sleep."""

    blocking: Callable[..., object]
    awaiting: Callable[..., Awaitable[object]]
    arguments: tuple[object, ...]


Steps = Generator[Step, Any, Result]


def do_all(jobs: Iterable[Steps[bool]]) -> Steps[bool]:
    """Do each job, even if the task is cancelled during an earlier one. True if all succeed."""
    remaining, has_failed = iter(jobs), False
    for job in remaining:
        try:
            has_failed |= not (yield from job)
        except GeneratorExit:
            raise
        except BaseException:
            yield from do_all(remaining)
            raise
    return not has_failed


def run(steps: Steps[Result]) -> Result:
    try:
        call = next(steps)
        while True:
            try:
                result = call.blocking(*call.arguments)
            except BaseException as error:
                call = steps.throw(error)
            else:
                call = steps.send(result)
    except StopIteration as done:
        return cast(Result, done.value)


async def arun(steps: Steps[Result]) -> Result:
    try:
        call = next(steps)
        while True:
            try:
                result = await call.awaiting(*call.arguments)
            except BaseException as error:
                call = steps.throw(error)
            else:
                call = steps.send(result)
    except StopIteration as done:
        return cast(Result, done.value)
