"""Carries out steps for asyncio code. A connection belongs to the loop that opened it."""

import asyncio
import os
from collections.abc import AsyncIterator
from typing import Any

from throttle_core import ConfigError

from ._dialer import Dialers
from ._pipe import Patience, Pipe
from ._steps import Call, Node, Result, Steps, blame, store_error

_Place = tuple[int, asyncio.AbstractEventLoop]


class AwaitingDriver:
    def __init__(self, dialers: Dialers, timeout: float) -> None:
        self._dialers = dialers
        self._timeout = timeout
        self._places: dict[_Place, tuple[dict[Node, Pipe], AsyncIterator[None]]] = {}

    async def run(self, steps: Steps[Result], *, in_one_timeout: bool = True) -> Result:
        place = os.getpid(), asyncio.get_running_loop()
        pipes = self._places[place][0] if place in self._places else await self._move_in(place)
        patience = Patience()
        step: Call | float = 0.0
        try:
            step = next(steps)
            while True:
                if isinstance(step, float):
                    await asyncio.sleep(step)
                    step = next(steps)
                    continue
                try:
                    reply = await self._call(pipes, *step, patience)
                except Exception as error:
                    patience.keep_some()
                    step = steps.throw(blame(error, step))
                else:
                    if not in_one_timeout:
                        patience = Patience()
                    step = steps.send(reply)
        except StopIteration as done:
            result: Result = done.value
            return result
        except ConfigError:
            raise
        except Exception as error:
            raise store_error(error, step, self._timeout) from error

    async def close(self) -> None:
        """Close this loop's connections. Another loop's are closed when it shuts down."""
        if here := self._places.get((os.getpid(), asyncio.get_running_loop())):
            await _close(here[0])

    def _call(
        self, pipes: dict[Node, Pipe], node: Node, packed: bytes, commands: int, patience: Patience
    ) -> "asyncio.Future[Any]":
        if node not in pipes:
            pipes[node] = Pipe(
                self._dialers.of(node).connection(node, self._timeout), self._timeout
            )
        return pipes[node].call(packed, commands, patience)

    async def _move_in(self, place: _Place) -> dict[Node, Pipe]:
        for earlier in list(self._places):
            if earlier[1].is_closed():
                self._places.pop(earlier, None)
        pipes: dict[Node, Pipe] = {}
        closer = _close_at_shutdown(pipes)
        self._places[place] = pipes, closer
        await anext(closer)
        return pipes


async def _close_at_shutdown(pipes: dict[Node, Pipe]) -> AsyncIterator[None]:
    # A loop closes its unfinished async generators as it shuts down, and offers no other hook.
    try:
        yield
    finally:
        await _close(pipes)


async def _close(pipes: dict[Node, Pipe]) -> None:
    for pipe in list(pipes.values()):
        await pipe.close()
