"""Writing a call once for sync and async code.

It is a generator that yields each call to a store, and is sent the result or thrown the error.
"""

from collections.abc import Awaitable, Callable, Generator
from typing import Any, NamedTuple, TypeVar, cast

Result = TypeVar("Result")


class StoreCall(NamedTuple):
    blocking: Callable[..., object]
    awaiting: Callable[..., Awaitable[object]]
    arguments: tuple[object, ...]


Steps = Generator[StoreCall, Any, Result]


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
