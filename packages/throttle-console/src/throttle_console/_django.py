"""The console in a Django site."""

from collections.abc import Awaitable
from functools import lru_cache
from inspect import isawaitable
from typing import Any

from asgiref.sync import async_to_sync
from django.core.handlers.base import BaseHandler
from django.http import HttpRequest, HttpResponse
from django.urls import include, path
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.debug import sensitive_post_parameters, sensitive_variables

from throttle_core import ConfigError, Response
from throttle_core.views import Site, describe_request, find_site, mark_exempt

from ._access import Settings, charge_stranger, read_operator, turn_away
from ._console import Console
from ._http import Call, is_too_large


def build_urls(settings: Settings) -> Any:
    @lru_cache(1)  # The site is made again when a test changes Django's settings.
    def open_console(site: Site) -> Console:
        return Console(site, settings.rules, settings.read_only)

    def answer(native: HttpRequest, page: str) -> Response:
        if (site := find_site(BaseHandler())) is None:
            raise ConfigError(
                'the console needs "throttle_django.ThrottleMiddleware" in MIDDLEWARE'
            )
        meta = native.META
        peer, query = meta.get("REMOTE_ADDR"), meta.get("QUERY_STRING", "")
        request = describe_request(
            native, native.method or "", native.path_info, peer, query, meta, {}
        )
        try:
            name = settings.authorize(native)
            operator = read_operator(async_to_sync(_wait_for)(name) if isawaitable(name) else name)
        except Exception:
            if refusal := charge_stranger(site.limiter, request):
                return refusal
            raise
        if not operator:
            return turn_away(site.limiter, request)
        form: Any = None if is_too_large(meta.get("CONTENT_LENGTH")) else native.POST.dict()
        return open_console(site).answer(Call(request, page, form, operator))

    @mark_exempt
    @csrf_exempt  # The console checks the origin itself, in the same way for every framework.
    @sensitive_post_parameters()
    @sensitive_variables()
    def serve_console(native: HttpRequest, page: str = "", **_: object) -> HttpResponse:
        response = answer(native, page)
        return HttpResponse(response.body, status=response.status, headers=dict(response.headers))

    return include([path("", serve_console), path("<str:page>", serve_console)])


async def _wait_for(name: Awaitable[object]) -> object:
    return await name
