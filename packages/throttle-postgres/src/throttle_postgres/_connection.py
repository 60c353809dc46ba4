"""One connection, on which no wait for the server outlasts the timeout.

It uses libpq's non-blocking calls. psycopg's own have no deadline, and block every greenlet if
psycopg was imported before gevent patched the standard library.
"""

import selectors
from contextlib import suppress
from time import monotonic
from typing import Any

from psycopg import OperationalError, pq
from psycopg.conninfo import conninfo_attempts, make_conninfo
from psycopg.errors import error_from_result
from psycopg.pq.abc import PGconn, PGresult

from ._settings import Settings

_LEAST_TIME_TO_CONNECT = 2.0  # A connection that comes too late for one call serves the next.


class Connection:
    """A connection to the first of the URL's addresses that takes it.

    The connection keeps no session state and prepares no statement, so a pooler may run each
    transaction on another server connection.
    """

    def __init__(self, settings: Settings, preferred: object) -> None:
        """Connect. `preferred` is the `address` of an earlier connection, to be tried first."""
        self._timeout = settings.timeout
        self.address, self._libpq = _connect_to_any(settings, preferred)
        self._libpq.nonblocking = 1
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._libpq.socket, selectors.EVENT_READ)

    @property
    def is_lost(self) -> bool:
        """Whether the other end has closed the connection, or has sent its last words."""
        return self._libpq.status == pq.ConnStatus.BAD or bool(self._selector.select(0))

    def run(self, sql: str) -> list[list[str]]:
        """Run statements in one round trip, and return the rows of the last one as text.

        Raises:
            psycopg.Error: A statement failed, or the connection was lost.
            TimeoutError: The server did not answer in time. The connection must be closed.
        """
        deadline = monotonic() + self._timeout
        self._libpq.send_query(sql.encode())
        while self._libpq.flush():
            self._selector.modify(self._libpq.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            self._receive(deadline)
            self._selector.modify(self._libpq.socket, selectors.EVENT_READ)
        last = None
        while (result := self._next_result(deadline)) is not None:
            last = result
            if result.status == pq.ExecStatus.FATAL_ERROR:
                # The first error says why. After it the server or a pooler may only hang up.
                with suppress(OperationalError):
                    while self._next_result(deadline) is not None:
                        pass
                raise error_from_result(result)
        assert last is not None
        return [
            [(last.get_value(row, column) or b"").decode() for column in range(last.nfields)]
            for row in range(last.ntuples)
        ]

    def close(self) -> None:
        """Hang up without waiting. The server rolls back a transaction that is under way."""
        self._selector.close()
        self._libpq.finish()

    def _next_result(self, deadline: float) -> PGresult | None:
        while self._libpq.is_busy():
            self._receive(deadline)
        return self._libpq.get_result()

    def _receive(self, deadline: float) -> None:
        if not self._selector.select(deadline - monotonic()):
            raise TimeoutError
        self._libpq.consume_input()


def _connect_to_any(settings: Settings, preferred: object) -> tuple[object, PGconn]:
    parameters: dict[str, Any] = {"fallback_application_name": "throttle", **settings.parameters}
    parameters["client_encoding"] = "utf8"
    if "," in parameters.get("host", ""):  # Or a standby that once answered would stay preferred.
        parameters.setdefault("target_session_attrs", "read-write")
    seconds = float(parameters.pop("connect_timeout", 0))
    seconds = max(seconds if seconds > 0 else settings.timeout, _LEAST_TIME_TO_CONNECT)
    refusals = []
    for address in sorted(conninfo_attempts(parameters), key=lambda each: each != preferred):
        libpq = pq.PGconn.connect_start(make_conninfo("", **address).encode())
        if _finish_connecting(libpq, monotonic() + seconds):
            return address, libpq
        if libpq.status == pq.ConnStatus.BAD:
            refusals.append(libpq.error_message.decode(errors="replace"))
        libpq.finish()
    raise OperationalError(" ".join(refusals)) if refusals else TimeoutError


def _finish_connecting(libpq: PGconn, deadline: float) -> bool:
    status: int = pq.PollingStatus.WRITING
    while libpq.status != pq.ConnStatus.BAD and status != pq.PollingStatus.OK:
        reads = status == pq.PollingStatus.READING
        with selectors.DefaultSelector() as selector:  # libpq may change sockets between steps.
            selector.register(
                libpq.socket, selectors.EVENT_READ if reads else selectors.EVENT_WRITE
            )
            if not selector.select(deadline - monotonic()):
                return False
        status = libpq.connect_poll()
    return status == pq.PollingStatus.OK
