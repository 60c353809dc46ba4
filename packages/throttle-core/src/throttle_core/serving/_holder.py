"""What the objects that hold an app's limiter have in common."""

from typing import TYPE_CHECKING

from .._config.options import LimiterOptions
from .._limiter import Limiter


class LimiterHolder:
    """The base of a middleware or a `Throttle`, which keeps its limiter as `limiter`.

    Setting `enabled` on it switches the limiter. Setting any other option is an `AttributeError`,
    since nothing would read it.
    """

    limiter: Limiter

    @property
    def enabled(self) -> bool:
        """Whether the limiter is on. While False, everything passes and nothing is counted."""
        return self.limiter.enabled

    @enabled.setter
    def enabled(self, value: bool) -> None:
        self.limiter.enabled = value

    if not TYPE_CHECKING:  # Or a type checker would allow any attribute to be set.

        def __setattr__(self, name: str, value: object) -> None:
            if name != "enabled" and name in (*LimiterOptions.__annotations__, "per_view"):
                fix = "set .limiter.clock" if name == "clock" else f"pass {name}= when you make it"
                raise AttributeError(f"{type(self).__name__}.{name} would have no effect: {fix}")
            super().__setattr__(name, value)
