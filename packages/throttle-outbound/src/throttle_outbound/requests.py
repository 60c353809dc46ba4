"""An adapter that paces every request of a requests session. It needs the extra `requests`."""

import weakref
from typing import Any

from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from throttle_core import ConfigError

from ._headers import read_pause
from ._holds import Hold
from ._pacer import Pacer
from ._rules import Duration, read_timeout

__all__ = ["Adapter"]


class Adapter(HTTPAdapter):
    """Acquires for every request, redirects included, and holds a slot until its response closes.

    A response that asks for a wait pauses the pacer, for at most an hour, and is returned as it is.
    The adapter takes no `max_retries`, which would not be paced: retry around the session's call.

    Examples:
        >>> vendor = Pacer("50/second", name="vendor", store="redis://cache/0")
        >>> session = requests.Session()
        >>> session.mount("https://api.example.com/", Adapter(vendor))
    """

    __attrs__ = [*HTTPAdapter.__attrs__, "_pacer", "_timeout"]  # noqa: RUF012  What a copy keeps.

    def __init__(self, pacer: Pacer, *, timeout: Duration | None = None, **options: Any) -> None:
        """Make an adapter to mount on a session.

        Args:
            pacer: The pacer. Requests use its default key and cost.
            timeout: The longest wait for a turn. A request's own timeout starts after the wait.
            **options: `HTTPAdapter`'s `pool_connections`, `pool_maxsize` and `pool_block`.
        """
        super().__init__(**options)
        self._pacer, self._timeout = pacer, read_timeout(timeout)

    @property
    def max_retries(self) -> Retry:
        """No retries. Setting any raises `ConfigError`, because they would not be paced."""
        return Retry(0, read=False)

    @max_retries.setter
    def max_retries(self, retries: Retry | int) -> None:
        if Retry.from_int(retries).total != 0:
            raise ConfigError(
                "urllib3 makes the retries of max_retries below the adapter, where they are not "
                "paced: retry around the session's call instead"
            )

    def send(
        self, request: PreparedRequest, stream: bool = False, *args: Any, **kwargs: Any
    ) -> Response:
        """Wait for a turn, and send the request as `HTTPAdapter` does. The session calls this.

        Raises:
            WaitTimeout: There was no turn within the timeout, and nothing was sent.
        """
        hold, response = self._pacer.acquire(timeout=self._timeout)._take(), None
        try:
            response = super().send(request, stream, *args, **kwargs)
            now = self._pacer.limiter.clock()
            self._pacer.pause(read_pause(response.status_code, response.headers, now))
            _release_with_connection(response.raw, hold)
            if not stream and not response.is_redirect:
                # The session would read the body next, but does not close one that fails to decode.
                _ = response.content
        except BaseException:
            if response is not None:
                response.close()
            hold.release()
            raise
        return response


def _release_with_connection(raw: Any, hold: Hold) -> None:
    """`release_conn` is the one call that a body's end, its failure and `close` all make."""
    # A strong reference would be a cycle, and a dropped response would keep its slot for longer.
    original = weakref.WeakMethod(raw.release_conn)

    def release_conn() -> None:
        try:
            if method := original():
                method()
        finally:
            hold.release()

    raw.release_conn = release_conn
    weakref.finalize(raw, hold.abandon)
