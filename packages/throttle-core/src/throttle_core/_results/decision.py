"""The limiter's answer, as apps see it. `lazy_decision.py` works its figures out."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from .._controls.document import Control
from .._http.request import Request
from .._http.response import HeaderPairs, Response
from .quota import Quota
from .reason import Reason

# The request is a Request, or None after a `hit` or `peek` with a bare key.
Responder = Callable[[Any, "Decision"], Response | None]


class Decision(ABC):
    """Whether a request may pass, and what to tell the client.

    A decision is true exactly when it is `allowed`, so write `if limiter.hit(rule, key):`. Only a
    limiter makes one, and it is read-only. Its figures are None where nothing was counted.
    Those of a request's decision take in the view's limits that have joined it, as the headers do.
    """

    __slots__ = ()

    def __bool__(self) -> bool:
        """The same as `allowed`."""
        return self.allowed

    def __repr__(self) -> str:
        """The reason and the main figures. It never shows a key."""
        names = ("allowed", "rule", "limit", "remaining", "reset", "retry_after", "degraded")
        values = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"Decision(reason={self.reason.value!r}, {values})"

    @property
    @abstractmethod
    def allowed(self) -> bool:
        """Whether the request may go on."""

    @property
    @abstractmethod
    def reason(self) -> Reason:
        """Why the request was allowed or refused."""

    @property
    @abstractmethod
    def degraded(self) -> bool:
        """Whether the store was not reached, so that `on_store_error` decided."""

    @property
    @abstractmethod
    def rule(self) -> str | None:
        """The name of the tightest rule. On a refusal, that of the rule with the longest wait."""

    @property
    @abstractmethod
    def limit(self) -> int | None:
        """The limit of the tightest quota."""

    @property
    @abstractmethod
    def remaining(self) -> int | None:
        """How many more units would pass right now."""

    @property
    @abstractmethod
    def reset(self) -> int | None:
        """The seconds until the tightest quota's window ends.

        If nothing remains it is the wait for one unit, and on a refusal it is `retry_after`.
        """

    @property
    @abstractmethod
    def retry_after(self) -> int | None:
        """The whole seconds until a refused request would pass. None if waiting is no use."""

    @property
    @abstractmethod
    def retry_at(self) -> float | None:
        """When a refused request would pass, to the millisecond, on the limiter's clock."""

    @property
    @abstractmethod
    def delay(self) -> float:
        """The seconds to wait before going on, where a `max_delay` has queued the request."""

    @property
    @abstractmethod
    def lease(self) -> float | None:
        """The shortest lease, in seconds, of the slots that it and the calls that joined it hold.

        None if they hold no slot.
        """

    @property
    @abstractmethod
    def quotas(self) -> tuple[Quota, ...]:
        """Every rate that this call checked, including those of dry runs."""

    @property
    @abstractmethod
    def all_quotas(self) -> tuple[Quota, ...]:
        """The quotas of this call and of every call that joined it, such as a view's limits.

        They are as they stand after any settlements, each counter once, and the tightest first.
        """

    @property
    @abstractmethod
    def message(self) -> str | None:
        """What a refused client is told: the rule's `message=`, or a default. None if allowed."""

    @property
    @abstractmethod
    def would_refuse(self) -> tuple[str, ...]:
        """The names of the dry-run rules that would have refused."""

    @property
    @abstractmethod
    def controls(self) -> tuple[Control, ...]:
        """The block or allow that decided, or else the overrides that set the rates."""

    @property
    @abstractmethod
    def request(self) -> Request | None:
        """The request as callbacks see it. None if the call had only bare keys."""

    @property
    @abstractmethod
    def headers(self) -> HeaderPairs:
        """A new list of the (name, value) pairs to add to the response."""

    @property
    @abstractmethod
    def response(self) -> Response | None:
        """The complete refusal, with its headers. None if the request is allowed."""
