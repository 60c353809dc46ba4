"""The call that protects a login."""

from collections.abc import Coroutine
from typing import Any

from starlette.requests import HTTPConnection

from throttle_core.views import LoginAttempt

from ._visit import get_visit


def login_attempt(
    request: HTTPConnection, account: str | None
) -> Coroutine[Any, Any, LoginAttempt]:
    """Count an attempt to sign in. Await it before you check the password.

    From a `def` endpoint, use `anyio.from_thread.run(login_attempt, request, account)`.

    Args:
        request: The `Request` or `WebSocket`.
        account: The name or e-mail address that was typed, whether or not the account exists.

    Returns:
        The attempt. It counts as a failure unless you await its `asucceed()`.

    Raises:
        Refused: There have been too many failures. If the endpoint does not catch it, the client
            gets a 429.
    """
    visit = get_visit(request)

    async def start() -> LoginAttempt:
        attempt = LoginAttempt(visit, visit.describe(request), account)
        if not (decision := await attempt.astart()):
            raise visit.build_refusal(decision, request.scope)
        return attempt

    return visit.must_await(start())  # type: ignore[arg-type, return-value]
