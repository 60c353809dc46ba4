"""A pause is a ban in the store. One that missed the store is sent again before the next call."""

from throttle_core import Limiter, Rule

from ._lines import identify
from ._rules import Key

_SHORTEST_PAUSE = 0.001


class Pauses:
    """One pacer's pauses. `until` is a time on the limiter's clock."""

    def __init__(self, limiter: Limiter, rule: Rule) -> None:
        self._limiter, self._rule = limiter, rule
        self._unsent: dict[tuple[str, ...], float] = {}

    def send(self, key: Key, until: float) -> bool:
        return self._note(key, until, self._limiter.ban(self._rule, key, self._measure(until)))

    async def asend(self, key: Key, until: float) -> bool:
        is_sent = await self._limiter.aban(self._rule, key, self._measure(until))
        return self._note(key, until, is_sent)

    def find_unsent(self, key: Key) -> float | None:
        """The end of a pause that only this process knows of."""
        until = self._unsent.get(identity := identify(key))
        if until is not None and until <= self._limiter.clock():
            self._unsent.pop(identity, None)
            return None
        return until

    def _measure(self, until: float) -> float:
        return max(round(until - self._limiter.clock(), 3), _SHORTEST_PAUSE)

    def _note(self, key: Key, until: float, is_sent: bool) -> bool:
        if until >= self._unsent.get(identity := identify(key), 0):
            if is_sent:
                self._unsent.pop(identity, None)
            else:
                self._unsent[identity] = until
        return is_sent
