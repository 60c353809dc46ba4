"""The console in a Starlette or FastAPI app."""

from inspect import isawaitable
from typing import Any

from starlette import requests, responses
from starlette.concurrency import run_in_threadpool
from starlette.routing import Route

from throttle_core import Response
from throttle_core.views import describe_request, mark_exempt

from ._access import Settings, charge_stranger, read_operator, turn_away
from ._console import Console
from ._http import LARGEST_FORM, Call, parse_form, redirect


def add_routes(app: Any, path: str, console: Console, settings: Settings) -> None:
    async def answer(native: requests.Request) -> Response:
        limiter, page = console.site.limiter, native.path_params.get("page")
        peer, query = native.client and native.client.host, native.url.query
        where = f"{path}/{page or ''}"
        request = describe_request(native, native.method, where, peer, query, native.scope, {})
        try:
            name = await run_in_threadpool(settings.authorize, native)
            operator = read_operator(await name if isawaitable(name) else name)
        except Exception:
            if refusal := await run_in_threadpool(charge_stranger, limiter, request):
                return refusal
            raise
        if not operator:
            return await run_in_threadpool(turn_away, limiter, request)
        if page is None:
            return redirect(f"{path.rpartition('/')[2]}/")
        call = Call(request, page, await _read_form(native), operator)
        return await run_in_threadpool(console.answer, call)

    @mark_exempt
    async def serve_console(native: requests.Request) -> responses.Response:
        response = await answer(native)
        return responses.Response(response.body, response.status or 200, dict(response.headers))

    # First, since an app's last route often takes every path.
    app.router.routes[:0] = [
        Route(each, serve_console, methods=["GET", "POST"], include_in_schema=False)
        for each in (path, path + "/{page:path}")
    ]


async def _read_form(request: requests.Request) -> dict[str, str] | None:
    """`request.form()` would need python-multipart, and has no bound on the size."""
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > LARGEST_FORM:
            return None
    return parse_form(body)
