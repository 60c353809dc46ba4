"""The pacer: the calls that apps make."""

from collections.abc import Sequence
from typing import NoReturn, Self, Unpack

from throttle_core import ConfigError, Limiter, Rule, Store

from ._acquisition import Acquisition, Gate
from ._rules import Duration, Key, PacerRules, RuleOptions, read_seconds, read_timeout


class Pacer:
    """Makes calls wait until they fit a vendor's limits. Share it between threads and tasks.

    Pacers that have the same name and store share their counts and pauses, in any process.

    Examples:
        >>> vendor = Pacer("50/second; 8 at once", name="vendor", store="memory://")
        >>> with vendor.acquire(timeout=30) as decision:
        ...     decision.remaining
        49
    """

    def __init__(
        self,
        *rates_or_rules: str | int | Sequence[str] | Rule,
        name: str | None = None,
        limiter: Limiter | None = None,
        store: str | Store | None = None,
        **rule_options: Unpack[RuleOptions],
    ) -> None:
        """Check the limits. The store connects when it is first used.

        Args:
            *rates_or_rules: Rates such as "50/second; 8 at once", or rules that have names. A call
                is charged to all of them or to none. They count by the sliding log, unless they
                name or imply another algorithm.
            name: Names the counters of the rates, and the pause. Rates need it.
            limiter: The limiter to count with. Give this or `store`.
            store: The store that the workers share, or its URL. "memory://" counts in this process
                alone. While a store is down, each process is paced separately, unless
                `on_store_error` says otherwise.
            **rule_options: Arguments of `Rule` for the rates, such as `burst` or `lease`.

        Raises:
            ConfigError: An argument cannot be used. The message names the fix.
        """
        # A limiter's rates fail open by default, which would let every waiting call out at once.
        choice = limiter.options["on_store_error"] if isinstance(limiter, Limiter) else None
        self._rules = PacerRules(rates_or_rules, name, rule_options, choice or "local")
        if limiter is None:
            if store is None:
                raise ConfigError(
                    "a Pacer needs store= or limiter=: give every worker the same store, like "
                    'store="redis://cache/0", or pass store="memory://" to pace one process alone'
                )
            limiter = Limiter(store=store, on_store_error="local")
        elif not isinstance(limiter, Limiter):
            raise ConfigError("limiter= takes a Limiter; pass a store or its URL as store=")
        elif store is not None:
            raise ConfigError("pass limiter= or store=, not both: a limiter has its own store")
        self._limiter = limiter
        self._gate = Gate(limiter, self._rules)

    def __copy__(self, memo: object = None) -> Self:
        """A copy of a session or a client must wait in the same line, so it shares the pacer."""
        return self

    __deepcopy__ = __copy__

    def __reduce__(self) -> NoReturn:
        """Raise `TypeError`, since waiters and connections belong to one process."""
        raise TypeError(
            f"pacer {self._rules.name!r} cannot be pickled, nor can a session that uses it: make "
            "them in each process, with the same name= and store="
        )

    @property
    def limiter(self) -> Limiter:
        """The limiter that counts the calls. Use it to settle a decision, or to close the store."""
        return self._limiter

    def acquire(
        self, key: Key = "all", *, cost: int | None = None, timeout: Duration | None = None
    ) -> Acquisition:
        """Wait until a call may go. Use this with `with` or `async with`, or as a decorator.

        A block gets the call's `Decision`, which `limiter.settle` takes. The call holds one slot
        of any concurrency limit until the block or function ends, however it ends.

        Args:
            key: Whose limits these are, such as an account at the vendor: text, an int, a UUID or
                a tuple of those.
            cost: The units to spend from each rate, instead of the rule's own cost.
            timeout: The longest wait, as seconds, a timedelta or text such as "2m". With 0 the
                call goes now or not at all. By default it waits as long as it has to.

        Returns:
            The context manager and decorator. The waiting starts when that is entered or called.

        Raises:
            WaitTimeout: On entry, if the wait exceeds `timeout`, a control blocks the key, or the
                call would wait for the slot of a block that it is inside. This is raised as soon
                as it is known, and nothing is spent.
            ValueError: The cost can never fit.
        """
        if callable(key):
            raise TypeError("write @pacer.acquire(), with parentheses; a key cannot be a function")
        # A control may raise a limit, and then only an attempt can tell what fits.
        largest = self._rules.largest_cost
        if isinstance(cost, int) and cost > largest and not self._limiter.options["controls"]:
            raise ValueError(
                f"pacer {self._rules.name!r}: a cost of {cost} can never fit; use at most {largest}"
            )
        return Acquisition(self._gate, key, cost, read_timeout(timeout))

    def pause(self, seconds: Duration, key: Key = "all") -> bool:
        """Hold back every worker's calls for a key, including those that are waiting already.

        A shorter pause never cuts a longer one. Calls that are under way go on.

        Args:
            seconds: How long from now, as seconds, a timedelta or text such as "2m". Zero or less
                pauses nothing.
            key: The key that `acquire` is given.

        Returns:
            False if the store was not reached, so that only this process knows of the pause. It
            tells the store before its next call.

        Raises:
            ConfigError: The duration cannot be read, or is over 366 days.
        """
        if not (length := read_seconds("seconds", seconds)):
            return True
        is_shared = self._gate.pause(key, self._limiter.clock() + length)
        self._gate.wake(key)  # A waiter may now know that it will time out.
        return is_shared

    async def apause(self, seconds: Duration, key: Key = "all") -> bool:
        """The async version of `pause`."""
        if not (length := read_seconds("seconds", seconds)):
            return True
        is_shared = await self._gate.apause(key, self._limiter.clock() + length)
        self._gate.wake(key)
        return is_shared
