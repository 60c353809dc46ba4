"""How a call gets its turn: the gate that it waits at, and what `Pacer.acquire` returns."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar, cast

from throttle_core import ConfigError, Decision, Limiter
from throttle_core.serving import PerProcess, find_loop

from ._errors import WaitTimeout
from ._holds import Hold, Renewer
from ._lines import PacedCall, PacerLines, identify
from ._rules import Key, PacerRules

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_SHORTEST_PAUSE = 0.001
_blocks: ContextVar[tuple[tuple[object, Hold], ...]] = ContextVar("blocks", default=())
"""The blocks that this context has entered: whose slots each one took, and its hold."""


class Gate:
    """Lets one pacer's calls through. Only the lines that attempt and sleep are written twice."""

    def __init__(self, limiter: Limiter, rules: PacerRules) -> None:
        self._limiter, self._rules = limiter, rules
        self._unsent_pauses: dict[tuple[object, ...], float] = {}
        """The ends of those that missed a store. Each is sent to it before its next call."""
        # Pacers that agree in these share their slots.
        self._identity = limiter.options["store"], limiter.options["namespace"], rules.name
        # A forked child starts afresh, since it has none of its parent's waiters or threads.
        self._lines = PerProcess(lambda: PacerLines(rules.name, lambda: limiter.clock()))
        self._renewer = PerProcess(lambda: Renewer(limiter))

    def take(self, key: Key, cost: int | None, timeout: float) -> Hold:
        """Wait for a turn. The caller must release what this returns."""
        call = PacedCall(key, timeout, self._find_own_holds(key), self._limiter.clock, None)
        rules = self._rules.for_call(key, cost)
        with self._wait(call) as lines:
            while True:
                may_attempt = lines.may_attempt(call)
                if may_attempt and (until := self._find_unsent_pause(key)):
                    self.pause(key, until)
                decision = self._limiter.hit(rules, will_retry=True) if may_attempt else None
                if decision:
                    return self._hold(key, decision)
                call.sleep(lines.plan_sleep(call, decision), threading.Event())
                self._advance_fake_clock(call)

    async def atake(self, key: Key, cost: int | None, timeout: float) -> Hold:  # noqa: ASYNC109
        """The async version of `take`."""
        if (loop := find_loop()) is None:
            raise ConfigError(
                "a Pacer's async calls need asyncio: on Trio, make the sync call in a thread, with "
                "trio.to_thread.run_sync"
            )
        call = PacedCall(key, timeout, self._find_own_holds(key), self._limiter.clock, loop)
        rules = self._rules.for_call(key, cost)
        with self._wait(call) as lines:
            while True:
                may_attempt = lines.may_attempt(call)
                if may_attempt and (until := self._find_unsent_pause(key)):
                    await self.apause(key, until)
                decision = await self._limiter.ahit(rules, will_retry=True) if may_attempt else None
                if decision:
                    return self._hold(key, decision)
                await call.asleep(lines.plan_sleep(call, decision), loop)
                self._advance_fake_clock(call)

    def pause(self, key: Key, until: float) -> bool:
        """A pause is a ban in the store. `until` is a time on the limiter's clock."""
        is_sent = self._limiter.ban(self._rules.pause, key, self._measure_pause(until))
        return self._note_pause(key, until, is_sent)

    async def apause(self, key: Key, until: float) -> bool:
        is_sent = await self._limiter.aban(self._rules.pause, key, self._measure_pause(until))
        return self._note_pause(key, until, is_sent)

    def enter_block(self, key: Key, hold: Hold) -> Hold:
        """Note that the caller cannot release this slot while it waits for another.

        That is not so of a streamed response, which another thread or task may be reading.
        """
        if hold.decision.lease is not None:
            hold.caller = _find_caller()
            still_open = [(whose, each) for whose, each in _blocks.get() if each.caller]
            _blocks.set((*still_open, ((self._identity, identify(key)), hold)))
        return hold

    def wake(self, key: Key) -> None:
        self._lines.get().wake_first(identify(key))

    @contextmanager
    def _wait(self, call: PacedCall) -> Iterator[PacerLines]:
        lines = self._lines.get()
        try:
            try:
                yield lines
            finally:
                lines.leave(call)
        except WaitTimeout as error:
            self._limiter.report(error.decision)
            raise

    def _find_unsent_pause(self, key: Key) -> float | None:
        until = self._unsent_pauses.get(identity := (id(self._limiter.store), identify(key)))
        if until is not None and until <= self._limiter.clock():
            self._unsent_pauses.pop(identity, None)
            return None
        return until

    def _measure_pause(self, until: float) -> float:
        return max(round(until - self._limiter.clock(), 3), _SHORTEST_PAUSE)

    def _note_pause(self, key: Key, until: float, is_sent: bool) -> bool:
        identity = id(self._limiter.store), identify(key)  # A test may have set the store aside.
        if until >= self._unsent_pauses.get(identity, 0):
            if is_sent:
                self._unsent_pauses.pop(identity, None)
            else:
                self._unsent_pauses[identity] = until
        return is_sent

    def _find_own_holds(self, key: Key) -> list[Hold]:
        """A task inherits the context of the block that started it, but not that block's slot."""
        ours, caller = (self._identity, identify(key)), _find_caller()
        return [hold for whose, hold in _blocks.get() if whose == ours and hold.caller is caller]

    def _advance_fake_clock(self, call: PacedCall) -> None:
        if (until := call.advance_to) is not None:
            self._renewer.get().advance_clock(until)

    def _hold(self, key: Key, decision: Decision) -> Hold:
        return Hold(self._renewer, decision, partial(self.wake, key))


class Acquisition:
    """A turn to wait for. Use it with `with` or `async with`, or as a decorator.

    Making one waits for nothing and spends nothing. Each use waits for a turn of its own.
    """

    def __init__(self, gate: Gate, key: Key, cost: int | None, timeout: float) -> None:
        # The transports call these two as well, since their slots outlast any block.
        self._take = partial(gate.take, key, cost, timeout)
        self._atake = partial(gate.atake, key, cost, timeout)
        self._enter = partial(gate.enter_block, key)
        self._holds: list[Hold] = []

    def __enter__(self) -> Decision:
        """Wait for a turn, and return the decision that gave it."""
        self._holds.append(hold := self._enter(self._take()))
        return hold.decision

    def __exit__(self, *exception: object) -> None:
        """Release the call's slot."""
        self._pop_hold().release()

    async def __aenter__(self) -> Decision:
        """The async version of `__enter__`."""
        self._holds.append(hold := self._enter(await self._atake()))
        return hold.decision

    async def __aexit__(self, *exception: object) -> None:
        """The async version of `__exit__`."""
        await self._pop_hold().arelease()

    def __call__(self, function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        """Make each call of a sync or async function wait for a turn, and hold a slot meanwhile.

        Raises:
            TypeError: The function is a generator, whose body runs after the call has returned.
        """
        bodies = function, type(function).__call__
        if any(map(inspect.isgeneratorfunction, bodies)) or any(
            map(inspect.isasyncgenfunction, bodies)
        ):
            raise TypeError("acquire() cannot decorate a generator: use `with` inside its body")

        @wraps(function)
        def paced(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
            hold = self._enter(self._take())
            try:
                return function(*args, **kwargs)
            finally:
                hold.release()

        @wraps(function)
        async def apaced(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Any:
            hold = self._enter(await self._atake())
            try:
                return await cast(Any, function(*args, **kwargs))
            finally:
                await hold.arelease()

        return cast(Any, apaced) if any(map(inspect.iscoroutinefunction, bodies)) else paced

    def _pop_hold(self) -> Hold:
        """The caller's latest. A generator may end in another thread, and then any slot will do."""
        caller = _find_caller()
        while True:
            hold = max(self._holds[::-1], key=lambda each: each.caller is caller)
            with suppress(ValueError):  # Another thread has just taken it.
                self._holds.remove(hold)
                return hold


def _find_caller() -> object:
    return (find_loop() and asyncio.current_task()) or threading.current_thread()
