"""Django's request as throttle's."""

from typing import Any

from throttle_core import Request
from throttle_core.views import describe_request

from ._internals import find_http_request

STATE = "_throttle_state"
"""The request's attribute that holds its `RequestState`."""


def has_passed_middleware(request: object) -> bool:
    """Whether our middleware will see the response. It does not if a test calls the view."""
    return getattr(getattr(request, STATE, None), "middleware", None) is not None


def describe(native: Any, aliases: tuple[str, ...]) -> Request:
    """Describe Django's request, or DRF's around it. Callbacks get the one that is given."""
    request: Any = find_http_request(native)
    # A copy of a request in Django 4.2.0, and a mock from ninja's test client, lack attributes.
    meta, match = request.META, getattr(request, "resolver_match", None)
    path, params = getattr(request, "path_info", ""), {} if match is None else match.kwargs
    meta.setdefault("REQUEST_METHOD", request.method)
    peer, query = meta.get("REMOTE_ADDR"), meta.get("QUERY_STRING", "")
    # The headers come from META under ASGI too, since middleware may have changed them there.
    description = describe_request(native, request.method, path, peer, query, meta, params, aliases)
    description.raw = getattr(request, "scope", meta)
    return description
