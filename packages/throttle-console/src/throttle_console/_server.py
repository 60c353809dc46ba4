"""The console on a server of its own, as `throttle console` runs it."""

from collections.abc import Iterable, Sequence
from getpass import getuser
from http import HTTPStatus
from re import fullmatch
from secrets import compare_digest, token_urlsafe
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIEnvironment

from throttle_core import Response, Rule
from throttle_core.views import Site, describe_request

from ._access import read_operator
from ._console import Console
from ._http import Call, is_too_large, parse_form, redirect, respond

# With any port, since an SSH tunnel may change it.
_LOOPBACK = r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?"


class ConsoleServer(ThreadingMixIn, WSGIServer):
    """Serves the console on 127.0.0.1, to whoever has its URL. Call `serve_forever` to run it.

    Attributes:
        url: The overview's address, which holds a random token.
    """

    daemon_threads = True

    def __init__(
        self,
        site: Site,
        port: int = 0,
        *,
        operator: str | None = None,
        read_only: bool = False,
        rules: Sequence[Rule] = (),
    ) -> None:
        """Start to listen.

        Args:
            site: What `find_site(app)` returns, or `Site({"limiter": limiter})`.
            port: The port. With 0, a free one is chosen.
            operator: The name that is recorded with each action. The default is this user's.
            read_only: Whether to remove the actions.
            rules: Rules that only the app's code charges, as in `mount`.

        Raises:
            OSError: The port cannot be used.
        """
        self._console = Console(site, rules, read_only)
        self._operator = read_operator(operator or getuser())
        # The token is in the path, because a cookie would go to every other port of this host.
        self._token = token_urlsafe(24)
        super().__init__(("127.0.0.1", port), _QuietHandler)
        self.set_app(self._serve)
        self.url = f"http://127.0.0.1:{self.server_port}/{self._token}/"

    def _serve(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        response = self._answer(environ)
        status = HTTPStatus(response.status or 200)
        start_response(f"{status.value} {status.phrase}", list(response.headers))
        return [b"" if environ["REQUEST_METHOD"] == "HEAD" else response.body]

    def _answer(self, environ: WSGIEnvironment) -> Response:
        # A page on the web can point a name of its own at 127.0.0.1, and is then its own origin.
        if not fullmatch(_LOOPBACK, environ.get("HTTP_HOST", "").lower()):
            return respond(403, "This console answers only at 127.0.0.1 and localhost.")
        token, slash, page = environ["PATH_INFO"].removeprefix("/").partition("/")
        if not compare_digest(token.encode(), self._token.encode()):
            return respond(403, "Open the whole URL that `throttle console` printed.")
        if not slash:
            return redirect(f"{token}/")
        method, peer, length = map(environ.get, ("REQUEST_METHOD", "REMOTE_ADDR", "CONTENT_LENGTH"))
        query = environ["QUERY_STRING"]
        request = describe_request(None, str(method), f"/{page}", peer, query, environ, {})
        body = None if is_too_large(length) else environ["wsgi.input"].read(int(length or 0))
        form = None if body is None else parse_form(body)
        return self._console.answer(Call(request, page, form, self._operator))


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        """Each line would hold the token."""
