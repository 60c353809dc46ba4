"""A URLconf's routes: what is inside each pattern's view, and how its path can be spelt."""

import inspect
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from django.conf import settings
from django.contrib.staticfiles.views import serve as serve_static
from django.urls import Resolver404, ResolverMatch, URLPattern, URLResolver, resolve
from django.urls.resolvers import LocalePrefixPattern, RegexPattern
from django.utils import translation
from django.utils.regex_helper import normalize
from django.views import View
from django.views.static import serve

from throttle_core.views import PlacedLimit, Route, is_exempt, limits_on

from ._internals import Chain, find_api_view_class, find_api_view_function, is_translated
from ._ninja import RefusalHandler, list_limits, list_operations

_FORMAT_SUFFIX = re.compile(r"(\.<format>|<drf_format_suffix:format>)/?$")
_PLACEHOLDER = re.compile(r"<(?:[^<>]*:)?(\w+)>")


class FileRoute(Route):
    """A route of static or media files. A page loads many, so `per_view` leaves them out."""


class Endpoint:
    """One URL pattern and its view.

    Attributes:
        operations: The django-ninja operations that the view serves.
        routes: A route for each method that has a function of its own, and under "" for the rest.
    """

    def __init__(self, chain: Chain) -> None:
        pattern: Any = chain[-1]
        self.view = pattern.callback
        self.spellings = Spellings(chain)
        self.operations = list_operations(self.view)
        # A `param` may also be one of the extra arguments that `path()` passes.
        self._extras = [key for each in chain for key in getattr(each, "default_args", None) or ()]
        if (cls := find_class(self.view)) is not None:
            name_limits_in(cls)
        handlers = {"": None, **find_handlers(self.view)}
        self.routes = {name: self._describe_method(name, handlers[name], cls) for name in handlers}
        for operation in reversed(self.operations):  # ninja takes the first that has the method.
            RefusalHandler.register(operation.api)
            self.routes |= dict.fromkeys(operation.methods, self._describe_operation(operation))

    def get_route(self, method: str) -> Route:
        return self.routes.get(method) or self.routes[""]

    def _describe_method(self, method: str, handler: object, cls: Any) -> Route:
        serves_files = inspect.unwrap(self.view) in (serve, serve_static)
        return (FileRoute if serves_files else Route)(
            self.spellings.name,
            self.spellings.paths,
            methods=[method] if method else (),
            limits=[*dict.fromkeys([*limits_on(self.view), *limits_on(handler)])],
            exempt=is_exempt(self.view, cls, handler),
            view=self.view if cls else None,
            other_params=self._extras,
            other_limits="DRF's throttles" if getattr(cls, "throttle_classes", None) else "",
        )

    def _describe_operation(self, operation: Any) -> Route:
        return Route(
            f"{','.join(sorted(operation.methods))}:{self.spellings.name}",
            self.spellings.paths,
            methods=operation.methods,
            limits=[*limits_on(self.view), *list_limits(operation)],
            exempt=is_exempt(self.view, operation.run, operation.view_func),
            view=operation.view_func,
            other_params=self._extras,
            other_limits="ninja's throttles" if operation.throttle_objects else "",
        )


def find_class(view: object) -> Any:
    """Return the class whose `as_view` made this function, or None."""
    return getattr(view, "view_class", None) or getattr(view, "cls", None)


def is_drf_class(cls: object) -> bool:
    api_view = find_api_view_class()
    return api_view is not None and isinstance(cls, type) and issubclass(cls, api_view)


def find_function(cls: Any) -> Any:
    """Return the function that `api_view` made this class from, or None.

    The class does not carry that function's marks.
    """
    if not is_drf_class(cls):
        return None
    handlers = (vars(cls)[name] for name in cls.http_method_names if name in vars(cls))
    return next(filter(None, map(find_api_view_function, handlers)), None)


def find_handlers(view: object) -> dict[str, object]:
    """For a class's view, return the function that serves each HTTP method."""
    if (cls := find_class(view)) is None:
        return {}
    function = find_function(cls)
    names = getattr(view, "actions", None) or {name: name for name in cls.http_method_names}
    handlers = {
        method.upper(): function if function and name != "options" else handler
        for method, name in names.items()
        if (handler := getattr(cls, name, None))
    }
    return {"HEAD": handlers["GET"], **handlers} if "GET" in handlers else handlers


def is_async_dispatch(view: View, method: Any) -> bool:
    """Whether a method is an async view's `dispatch`, which is sync but returns a coroutine."""
    found = (vars(cls)["dispatch"] for cls in type(view).__mro__ if "dispatch" in vars(cls))
    return inspect.unwrap(method) in map(inspect.unwrap, found) and view.view_is_async


@lru_cache(maxsize=1024)
def name_limits_in(cls: type) -> dict[str, list[PlacedLimit]]:
    """Name the limits that `method_decorator` put in a class, and return all limits by method.

    A subclass's limits come before those of its bases.
    """
    found: dict[str, list[PlacedLimit]] = {}
    for owner in reversed(cls.__mro__):
        for name, method in vars(owner).items():
            if inspect.isfunction(method) and (limits := limits_on(method, owner, name)):
                found[name] = limits + found.get(name, [])
    return found


def list_chains(patterns: Sequence[URLResolver | URLPattern], above: Chain = ()) -> Iterator[Chain]:
    for each in patterns:
        if isinstance(each, URLResolver):
            yield from list_chains(each.url_patterns, (*above, each))
        else:
            yield (*above, each)


def find_match(path: str, urlconf: str | None = None) -> ResolverMatch | None:
    try:
        return resolve(path, urlconf)
    except Resolver404:
        return None


def find_match_in_language(path: str) -> ResolverMatch | None:
    """Resolve a made-up path in the language of its prefix, as LocaleMiddleware would."""
    language = translation.get_language_from_path(path) or translation.get_language()
    with translation.override(language):
        return find_match(path)


class Spellings:
    """The ways in which one URL pattern can be written.

    Attributes:
        name: The same for every language, and for DRF's `/items/` and `/items.json`.
        paths: The pattern as the URLconf has it and in the default language, with placeholders.
    """

    def __init__(self, chain: Chain) -> None:
        self._has_prefix = isinstance(chain[0].pattern, LocalePrefixPattern)
        self._is_translated = any(map(is_translated, chain))
        languages = [None, settings.LANGUAGE_CODE] if self._is_translated else [None]
        self._templates = [*dict.fromkeys(_spell(chain, language) for language in languages)]
        self._converters = {n: c for each in chain for n, c in each.pattern.converters.items()}
        prefixed = [f"/<language>{path}" for path in self._templates if self._has_prefix]
        self.paths = [*self._templates, *prefixed]
        self.name = _FORMAT_SUFFIX.sub("", self.paths[0]).rstrip("/") or "/"

    def find_aliases(self, path: str, match: ResolverMatch) -> tuple[str, ...]:
        """Return the other paths that a rule may name this request by.

        They have no language prefix and no format suffix, and are translated back.
        """
        if not (self._has_prefix or self._is_translated or "format" in match.kwargs):
            return ()
        aliases = [path]
        if self._has_prefix and translation.get_language_from_path(path):
            aliases = ["/" + path[1:].partition("/")[2]]
        if self._is_translated:
            aliases += [self._fill(_FORMAT_SUFFIX.sub("", each), match) for each in self._templates]
        if "format" in match.kwargs:
            aliases[0] = aliases[0].removesuffix("/").removesuffix(f".{match.kwargs['format']}")
        return tuple(alias for alias in dict.fromkeys(aliases) if alias != path)

    def _fill(self, template: str, match: ResolverMatch) -> str:
        unnamed = iter(match.args)

        def spell_value(placeholder: re.Match[str]) -> str:
            name = placeholder[1]
            if name not in match.kwargs:
                return next(unnamed, None) or ""
            converter: Any = self._converters.get(name)
            return str(converter.to_url(match.kwargs[name]) if converter else match.kwargs[name])

        return _PLACEHOLDER.sub(spell_value, template)


def _spell(chain: Chain, language: str | None) -> str:
    with translation.override(language):
        return "/" + "".join(map(_spell_entry, chain))


def _spell_entry(entry: URLResolver | URLPattern) -> str:
    text = "" if isinstance(entry.pattern, LocalePrefixPattern) else str(entry.pattern)
    if not isinstance(entry.pattern, RegexPattern):
        return text
    placeholder = r"<path:\1>" if re.search(r"(?<!\\)\.[*+]", text) else r"<\1>"
    # Django cannot spell out every regex, such as one with alternatives.
    return re.sub(r"%\((\w+)\)s", placeholder, normalize(text)[-1][0]) or text.strip("^$\\Z")
