"""A cache for the path of every request, where a hit must cost no more than a dict's."""

from collections.abc import Callable
from typing import TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")
_MAX_ENTRIES = 2048


class Memo(dict[_Key, _Value]):
    """`memo[key]` is `compute(key)`. Clients choose the keys, so count and size are bounded."""

    def __init__(
        self, compute: Callable[[_Key], _Value], is_small: Callable[[_Key], bool] | None = None
    ) -> None:
        self._compute = compute
        self._is_small = is_small

    def __missing__(self, key: _Key) -> _Value:
        value = self._compute(key)
        if self._is_small is None or self._is_small(key):
            if len(self) >= _MAX_ENTRIES:
                self.clear()
            self[key] = value
        return value
