"""The 429 of each limited operation, in the app's OpenAPI schema."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from fastapi import FastAPI

from ._routes import Entry
from ._site import FastAPISite

_TOO_MANY_REQUESTS = {
    "description": "Too Many Requests",
    "headers": {
        "Retry-After": {
            "description": "The seconds after which this request will pass.",
            "schema": {"type": "integer"},
        }
    },
}


@dataclass
class _WithRefusals:
    theirs: Callable[[], dict[str, Any]]
    site: FastAPISite
    entries: Callable[[], Sequence[Entry]]

    def __call__(self) -> dict[str, Any]:
        schema = self.theirs()
        self.site.keep_current(thoroughly=True)
        for entry in self.entries():
            operations = schema.get("paths", {}).get(getattr(entry.native, "path_format", ""), {})
            for route in entry.by_method.values():
                for method in route.methods:
                    if method.lower() in operations and self.site.can_refuse(route, method):
                        responses = operations[method.lower()].setdefault("responses", {})
                        responses.setdefault("429", deepcopy(_TOO_MANY_REQUESTS))
        return schema


def show_refusals(app: FastAPI, site: FastAPISite, entries: Callable[[], Sequence[Entry]]) -> None:
    theirs = app.openapi
    if isinstance(theirs, _WithRefusals) and theirs.site is site:
        theirs = theirs.theirs
    app.openapi = _WithRefusals(theirs, site, entries)  # type: ignore[method-assign]
