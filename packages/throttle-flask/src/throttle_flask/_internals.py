"""All that this package knows of Flask's private parts. A test fails if any of it moves."""

import inspect
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from flask import Blueprint, Flask, current_app, request
from flask.views import View

get_request: Callable[[], Any] = request._get_current_object  # type: ignore[attr-defined]
get_app: Callable[[], Flask] = current_app._get_current_object  # type: ignore[attr-defined]

# `Headers.add` is slow: it checks each value. Ours are safe already, so they go in directly.
get_header_list: Callable[[Any], list[tuple[str, str]]] = attrgetter("_list")

# `as_view` makes one of two functions, depending on `init_every_request`.
_CODE_OF_AS_VIEW = [
    type("Probe", (View,), {"init_every_request": each}).as_view("probe").__code__  # type: ignore[attr-defined]
    for each in (True, False)
]


def is_made_by_as_view(function: Any) -> bool:
    """True even while a class's `decorators` are applied, before the function is told its class."""
    return getattr(inspect.unwrap(function), "__code__", None) in _CODE_OF_AS_VIEW


def take_errors(app: Any, kind: type[Exception], handler: Callable[[Any], Any]) -> None:
    """Have Flask give each error of this kind to `handler`, ahead of the app's own handlers."""
    find = app._find_error_handler
    app._find_error_handler = lambda e, *rest: handler if isinstance(e, kind) else find(e, *rest)


def is_registered(blueprint: Blueprint) -> bool:
    return blueprint._got_registered_once
