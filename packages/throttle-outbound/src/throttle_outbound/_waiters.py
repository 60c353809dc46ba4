"""A thread or a task that waits: how it tells the time, sleeps, and is woken."""

import asyncio
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

from throttle_core import ConfigError

from ._holds import Hold

Clock = Callable[[], float]


class Waiter(ABC):
    """A wake-up that comes while the waiter is not asleep ends its next sleep, so none is lost.

    Attributes:
        holds: Those of the blocks that its caller is inside.
        has_had_grace: Those blocks have been given a moment to end.
        has_fake_clock: The limiter's clock has an `advance`, as a `FakeClock` does.
        advance_to: Where to move a fake clock after the next sleep, unless the waiter is woken.
    """

    loop: asyncio.AbstractEventLoop | None = None

    def __init__(self, timeout: float, holds: list[Hold], clock: Clock) -> None:
        self.timeout, self.holds = timeout, holds
        self.has_had_grace = False
        self.has_fake_clock = hasattr(clock, "advance")
        self.advance_to: float | None = None
        steady_clock = self.loop.time if self.loop else time.monotonic
        self._clock = clock if self.has_fake_clock else steady_clock
        self._deadline = self._clock() + timeout

    def find_time_left(self) -> float:
        """The seconds until its timeout. They are negative once the timeout has passed."""
        # A timer may fire a fraction early. Sleeping again for that fraction would spin.
        return round(self._deadline - self._clock(), 3)

    def wake(self) -> None:
        """End its sleep, from any thread."""
        self.advance_to = None
        self._end_sleep()

    @abstractmethod
    def _end_sleep(self) -> None: ...


class ThreadWaiter(Waiter):
    def __init__(self, timeout: float, holds: list[Hold], clock: Clock) -> None:
        super().__init__(timeout, holds, clock)
        self._woken = threading.Event()

    def sleep(self, seconds: float) -> None:
        self._woken.wait(seconds)
        self._woken.clear()

    def _end_sleep(self) -> None:
        self._woken.set()


class TaskWaiter(Waiter):
    loop: asyncio.AbstractEventLoop

    def __init__(self, timeout: float, holds: list[Hold], clock: Clock) -> None:
        try:
            self.loop = asyncio.get_running_loop()
        except RuntimeError:
            raise ConfigError(
                "a Pacer's async calls need asyncio: on Trio, make the sync call in a thread, with "
                "trio.to_thread.run_sync"
            ) from None
        super().__init__(timeout, holds, clock)
        self._woken = asyncio.Event()

    async def sleep(self, seconds: float) -> None:
        timer = self.loop.call_later(seconds, self._woken.set)
        try:
            await self._woken.wait()
        finally:
            timer.cancel()
        self._woken.clear()

    def _end_sleep(self) -> None:
        with suppress(RuntimeError):  # The loop was closed with this task still waiting.
            self.loop.call_soon_threadsafe(self._woken.set)
