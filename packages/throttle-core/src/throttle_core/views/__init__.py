"""What an adapter, or a package for a web framework, is made of. See docs/extending.md."""

from .._http.request import describe_request
from .._rules.rule_set import Asked, Rules
from ._framework import Extension, has_default_page, has_own_message, status_of
from ._limit import (
    LimitOptions,
    PlacedLimit,
    Rates,
    ViewLimit,
    decorate,
    decorate_class,
    is_exempt,
    limits_on,
    mark_exempt,
)
from ._login import LoginAttempt
from ._login_rules import LoginLimits, fold_name
from ._preview import preview
from ._route import Route
from ._site import Site, find_site
from ._visit import Visit

__all__ = [
    "Asked",
    "Extension",
    "LimitOptions",
    "LoginAttempt",
    "LoginLimits",
    "PlacedLimit",
    "Rates",
    "Route",
    "Rules",
    "Site",
    "ViewLimit",
    "Visit",
    "decorate",
    "decorate_class",
    "describe_request",
    "find_site",
    "fold_name",
    "has_default_page",
    "has_own_message",
    "is_exempt",
    "limits_on",
    "mark_exempt",
    "preview",
    "status_of",
]
