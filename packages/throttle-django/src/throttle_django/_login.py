"""The calls that protect a login, and the authentication backend that makes them for Django."""

from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from asgiref.sync import sync_to_async
from django.conf import settings
from django.contrib.auth import BACKEND_SESSION_KEY, get_user_model, load_backend, user_logged_in
from django.core.exceptions import PermissionDenied
from django.core.handlers.asgi import ASGIRequest
from django.core.handlers.wsgi import WSGIRequest
from django.dispatch import receiver
from django.views.decorators.debug import sensitive_variables

from throttle_core import ConfigError
from throttle_core.serving import find_loop, read_signature
from throttle_core.views import LoginAttempt

from ._errors import Refused
from ._internals import find_http_request
from ._refusal import arefuse, refuse
from ._request import STATE
from ._site import find_guard, get_site
from ._visit import ensure_visit

_ACCEPTED_BY = "_throttle_backend"
"""The user's attribute that names the backend which accepted the password."""


def login_attempt(request: Any, account: str | None) -> LoginAttempt:
    """Count an attempt to sign in. Call it before you check the password.

    `LoginGuard` does this for `authenticate`, so call it only where you check a password yourself.

    Args:
        request: Django's request, or DRF's.
        account: The name or e-mail address that was typed, whether or not the account exists.

    Returns:
        The attempt. It counts as a failure unless you call its `succeed()`.

    Raises:
        Refused: There have been too many failures. If the view does not catch it, the client gets
            a 429.
    """
    if ensure_visit(request).loop is not None and find_loop():
        raise ConfigError(
            "async code made a sync attempt to sign in, whose wait for other attempts would hold "
            "up every request: await alogin_attempt(), or aauthenticate()"
        )
    attempt = _build_attempt(request, account)
    if not (decision := attempt.start()):
        refuse(request, decision)
    return attempt


def alogin_attempt(request: Any, account: str | None) -> Coroutine[Any, Any, LoginAttempt]:
    """The async version of `login_attempt`. A request that never awaits it fails."""
    visit = ensure_visit(request)

    async def start() -> LoginAttempt:
        if visit.site.calls_the_app([]):  # A callback of the limiter's may use the ORM.
            return await sync_to_async(login_attempt)(request, account)
        attempt = _build_attempt(request, account)
        if not (decision := await attempt.astart()):
            await arefuse(request, decision)
        return attempt

    return visit.must_await(start())  # type: ignore[arg-type, return-value]


class LoginGuard:
    """An authentication backend that limits the guessing of passwords.

    List "throttle_django.LoginGuard" first in AUTHENTICATION_BACKENDS. It makes a `login_attempt`
    of each call of `authenticate` that has a request and a `password`, and leaves the password to
    the backends after it.
    """

    # Django tells a backend nothing of what later ones decide, so the guard calls them itself.

    @sensitive_variables()
    def authenticate(self, request: Any, **credentials: Any) -> Any:
        """Return the user whom a later backend accepts, or None for a call that is not guarded.

        Raises:
            Refused: There have been too many failures.
            PermissionDenied: No backend accepts the password, or the attempt is refused in
                middleware above ours. Django then tries no further backend.
        """
        if not _is_guarded(request, credentials):
            return None
        with _deny_if_nobody_can_render(request):
            attempt = login_attempt(request, _find_account(credentials))
        try:
            for path, backend in _list_able_backends(request, credentials):
                if (user := backend.authenticate(request, **credentials)) is not None:
                    attempt.succeed()
                    setattr(user, _ACCEPTED_BY, path)
                    return user
        finally:
            attempt.fail()  # After a success this does nothing.
        raise PermissionDenied

    @sensitive_variables()
    async def aauthenticate(self, request: Any, **credentials: Any) -> Any:
        """The async version of `authenticate`."""
        if not _is_guarded(request, credentials):
            return None
        with _deny_if_nobody_can_render(request):
            attempt = await alogin_attempt(request, _find_account(credentials))
        try:
            for path, backend in _list_able_backends(request, credentials):
                if (user := await backend.aauthenticate(request, **credentials)) is not None:
                    await attempt.asucceed()
                    setattr(user, _ACCEPTED_BY, path)
                    return user
        finally:
            await attempt.afail()
        raise PermissionDenied

    def get_user(self, user_id: Any) -> Any:
        """Ask the first later backend that loads users.

        Until `login`, a user's `backend` names the guard. A second step, such as a one-time code,
        loads the user through that name.
        """
        return load_backend(_find_user_loader()).get_user(user_id)

    async def aget_user(self, user_id: Any) -> Any:
        """The async version of `get_user`."""
        return await sync_to_async(self.get_user)(user_id)


@receiver(user_logged_in)
def _name_real_backend(request: Any, user: Any, **_: object) -> None:
    """Django takes the guard for the backend that accepted the user, and has told the session."""
    session, paths = getattr(request, "session", {}), settings.AUTHENTICATION_BACKENDS
    if (place := find_guard()) is not None and session.get(BACKEND_SESSION_KEY) == paths[place]:
        # A second step, such as a one-time code, may have loaded the user afresh.
        user.backend = getattr(user, _ACCEPTED_BY, None) or _find_user_loader()
        session[BACKEND_SESSION_KEY] = user.backend


@contextmanager
def _deny_if_nobody_can_render(request: object) -> Iterator[None]:
    """In middleware above ours, `Refused` would become a 500, so the attempt just fails."""
    try:
        yield
    except Refused:
        if not _is_in_middleware_above(request):
            raise
        ensure_visit(request).raised = None
        raise PermissionDenied from None


def _is_in_middleware_above(request: Any) -> bool:
    """DRF's views and ninja's test client render a refusal without our middleware."""
    if not isinstance(find_http_request(request), WSGIRequest | ASGIRequest):
        return False
    is_in_a_drf_view = "view" in getattr(request, "parser_context", ())
    return not (is_in_a_drf_view or getattr(request, STATE).is_inside)


def _find_user_loader() -> str:
    return next(path for path, backend in _load_later_backends() if hasattr(backend, "get_user"))


def _build_attempt(request: Any, account: object) -> LoginAttempt:
    visit = ensure_visit(request)
    # Not DRF's request: a callback that read its `user` would start the authentication again.
    return LoginAttempt(visit, visit.describe(find_http_request(request)), account)


def _is_guarded(request: object, credentials: dict[str, Any]) -> bool:
    if request is None or credentials.get("password") is None:
        return False
    if not (is_ours := bool(getattr(find_http_request(request), "method", None))):
        get_site().warn(
            f"authenticate() was given a {type(request).__name__} that is not the request which "
            "Django is serving, so LoginGuard did not limit it."
        )
    return is_ours


def _find_account(credentials: dict[str, Any]) -> Any:
    names = str(get_user_model().USERNAME_FIELD), "username", "email", "phone"
    # A backend may have a word of its own for the name, and its users must not share one count.
    rest = (v for k, v in sorted(credentials.items()) if k != "password" and type(v) in (str, int))
    return next(filter(None, map(credentials.get, names)), None) or " ".join(map(str, rest))


def _load_later_backends() -> Iterator[tuple[str, Any]]:
    for path in settings.AUTHENTICATION_BACKENDS[(find_guard() or 0) + 1 :]:
        if not isinstance(backend := load_backend(path), LoginGuard):  # It may be listed twice.
            yield path, backend


def _list_able_backends(request: object, credentials: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Those that take these credentials, as Django chooses them."""
    for path, backend in _load_later_backends():
        try:
            read_signature(backend.authenticate).bind(request, **credentials)
        except TypeError:
            continue
        yield path, backend
