"""Keeping a test away from a limiter's real store and from the real clock.

The limiter's parts are changed in place, because the app's sites, pacers and plugins hold them.
So no request has to ask whether it is in a test.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime

from .._base.errors import bad_option
from .._base.rates import Duration, parse_duration
from .._checking.engine import Engine
from .._controls.replica import ActiveControls
from .._limiter import Limiter
from .._stores.breaker import Breaker
from .._stores.memory import MemoryStore
from .._wrapping import ON_BUILD


class FakeClock:
    """A clock that stands still until it is told to move. Pass it as `Limiter(clock=...)`.

    Examples:
        >>> clock = FakeClock()
        >>> clock.advance(60)
        >>> clock()
        60.0
    """

    def __init__(self, start: float | datetime = 0.0) -> None:
        """Start at this time: a datetime, or seconds since 1970."""
        self._now = start.timestamp() if isinstance(start, datetime) else float(start)

    def __call__(self) -> float:
        return self._now

    def advance(self, seconds: Duration) -> None:
        """Move the clock by seconds, which may be negative, a `timedelta`, or text like "31d"."""
        if not isinstance(seconds, int | float):
            seconds = parse_duration("seconds", seconds) / 1000
        self._now += seconds


@contextmanager
def isolated(limiter: Limiter, *, start: float | datetime = 0.0) -> Iterator[FakeClock]:
    """Make a limiter count from zero in memory, on a fake clock, until the block ends.

    Inside the block the limiter is switched on, has no bans, controls or shared values, tells its
    monitors nothing, and never calls its real store. Afterwards it is as it was. Blocks can nest.

    An app's limiter that is made inside the block is isolated too, on the same clock. An app
    factory makes one, and so does Django after `override_settings`.

    Args:
        limiter: The app's limiter, such as `throttle.limiter`, `get_limiter()` or `pacer.limiter`.
        start: The time at which the clock starts: a datetime, or seconds since 1970.

    Yields:
        The limiter's clock, which stands still until you call its `advance`.

    Raises:
        ConfigError: `limiter` is not a `Limiter`.

    Examples:
        >>> limiter = Limiter(limit="1/minute")
        >>> with isolated(limiter) as clock:
        ...     first = limiter.hit("default", "ann")
        ...     clock.advance(120)
        ...     first.allowed, limiter.hit("default", "ann").allowed
        (True, True)
    """
    with _take_over(limiter, True, clock := FakeClock(start)):
        yield clock


@contextmanager
def disabled(limiter: Limiter) -> Iterator[None]:
    """Switch a limiter off until the block ends, so that every request passes.

    As under `isolated`, it never calls its real store, afterwards it is as it was, and the same
    goes for an app's limiter that is made inside the block.

    Raises:
        ConfigError: `limiter` is not a `Limiter`.
    """
    with _take_over(limiter, False):
        yield


class _HeldOpen(Breaker):
    def lets_through(self, now: int) -> bool:
        return False


@contextmanager
def _take_over(
    limiter: Limiter, enabled: bool, clock: Callable[[], float] | None = None
) -> Iterator[None]:
    if not isinstance(limiter, Limiter):
        raise bad_option("limiter", limiter, "pass a Limiter, such as throttle.limiter")
    was_enabled = limiter.enabled

    def include(each: Limiter) -> None:
        stack.enter_context(_set_store_aside(each))
        each.clock = clock or each.clock
        if each.enabled == was_enabled:  # If not, the test has set that option itself.
            each.enabled = enabled

    with ExitStack() as stack:
        include(limiter)
        ON_BUILD.append(include)
        stack.callback(ON_BUILD.remove, include)
        yield


@contextmanager
def _set_store_aside(limiter: Limiter) -> Iterator[None]:
    engine, planner = limiter.engine, limiter.engine.planner
    options = {**limiter._options, "store": "memory://", "monitor": None}
    stand_in = Engine(options, MemoryStore(), like=engine)
    with ExitStack() as stack:

        def change(part: object, **attributes: object) -> None:
            stack.callback(vars(part).update, {name: getattr(part, name) for name in attributes})
            vars(part).update(attributes)

        # What is given its own value here gets that value back, whatever the test sets.
        change(limiter, _options=options, clock=limiter.clock, sources={**limiter.sources})
        change(planner, enabled=planner.enabled)
        change(planner.controls, **vars(planner.controls))
        planner.controls.adopt(ActiveControls())
        # An earlier decision holds the real store. A slot that it releases now is sent afterwards.
        change(engine.store, breaker=_HeldOpen(""))
        # A shared value holds this object, whenever it was made.
        change(engine.direct_store, **vars(stand_in.direct_store))
        change(engine, **{**vars(stand_in), "direct_store": engine.direct_store})
        yield
