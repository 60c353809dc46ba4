"""The console in a Flask app."""

from typing import Any

import flask

from throttle_core import Response
from throttle_core.views import describe_request, mark_exempt

from ._access import Settings, charge_stranger, read_operator, turn_away
from ._console import Console
from ._http import Call, is_too_large, redirect


def add_routes(app: Any, path: str, console: Console, settings: Settings) -> None:
    def answer(page: str) -> Response:
        native, limiter = flask.request, console.site.limiter
        query = native.environ.get("QUERY_STRING", "")
        request = describe_request(
            native, native.method, native.path, native.remote_addr, query, native.environ, {}
        )
        try:
            operator = read_operator(app.ensure_sync(settings.authorize)(native))
        except Exception:
            if refusal := charge_stranger(limiter, request):
                return refusal
            raise
        if not operator:
            return turn_away(limiter, request)
        if native.path == path:
            return redirect(f"{path.rpartition('/')[2]}/")
        form = None if is_too_large(native.content_length) else native.form
        return console.answer(Call(request, page, form, operator))

    @mark_exempt
    def serve_console(page: str = "") -> Any:
        response = answer(page)
        return app.response_class(response.body, response.status, list(response.headers))

    # Flask's own redirect to the final slash would lose a prefix that a proxy has removed.
    for rule in path, f"{path}/", f"{path}/<page>":
        endpoint = f"throttle_console{path}".replace(".", "_")
        app.add_url_rule(rule, endpoint, serve_console, methods=["GET", "POST"])
    # Flask-WTF would refuse our forms, which have a check of their own.
    if protection := app.extensions.get("csrf"):
        protection.exempt(serve_console)
