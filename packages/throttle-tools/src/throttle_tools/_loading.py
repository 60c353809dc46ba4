"""Finding the limiter behind `module:attribute`."""

import ast
import importlib
import os
import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from difflib import get_close_matches
from functools import reduce
from typing import Any, NamedTuple

from click import ClickException, UsageError, get_current_context, option

from throttle_core import Limiter, RequestInfo, Rule
from throttle_core.views import Site, find_site

from ._terminal import say

Client = tuple[str, ...] | RequestInfo
_DEEPEST_WRAPPING = 30
ADDRESS = option(
    "--address",
    is_flag=True,
    help="Read KEY as a client's address. You need this if the limiter has a key= function, or if "
    "RULE is not one of the limiter's own rules, such as a view's limit.",
)


class App(NamedTuple):
    limiter: Limiter
    site: Site | None = None
    """If a framework package has set it up."""
    open_context: Callable[[], AbstractContextManager[object]] = nullcontext
    """Flask's `app_context`, in which a `from_key` can query Flask-SQLAlchemy."""

    def view_rules(self) -> list[Rule]:
        return self.site.rules() if self.site else []


def load_app(reference: str) -> App:
    found = _load(reference)
    for _ in range(_DEEPEST_WRAPPING):
        if isinstance(found, Limiter):
            return App(found)
        if site := find_site(found):
            site.routes()
            app = App(site.limiter, site, getattr(found, "app_context", nullcontext))
            if command := get_current_context(silent=True):
                command.with_resource(app.open_context())
            return app
        added = [getattr(each.cls, "__mro__", ()) for each in getattr(found, "user_middleware", ())]
        if any(cls.__name__ == "ThrottleMiddleware" for classes in added for cls in classes):
            # Starlette's add_middleware() keeps the arguments, and makes nothing until a request.
            found = found.build_middleware_stack()
        inner = [
            getattr(found, name, None) for name in ("limiter", "wsgi_app", "app", "application")
        ]
        inner.append(getattr(found, "application_mapping", {}).get("http"))  # Django Channels
        if (found := next(filter(None, inner), None)) is None:
            break
    raise ClickException(
        f"{reference} is not a Limiter, or an app that throttle is set up on; for a factory, add ()"
    )


def load_rule(reference: str, app: App) -> Rule:
    """One of the limiter's or a view's by name, or any by `module:attribute`."""
    by_name = {rule.name: rule for rule in (*app.limiter.rules, *app.view_rules())}
    # Only a request would show that a view calls `login_attempt`, so its rules may not be listed.
    of_login = {rule.name: rule for rule in app.site.login_rules} if app.site else {}
    if found := (of_login | by_name).get(reference.strip()):
        return found
    if ":" not in reference or "/" in reference:
        close = get_close_matches(reference, by_name, 10, 0) if len(by_name) > 10 else by_name
        names = ", ".join(map(repr, close))
        raise ClickException(f"no rule is named {reference!r}: use {names} or module:attribute")
    if not isinstance(rule := _load(reference), Rule):
        raise ClickException(f"{reference} is a {type(rule).__name__}, not a Rule")
    return rule


def warn_of_a_digest(key: tuple[str, ...]) -> None:
    if any(re.fullmatch(r"#[\w-]{8}", part.strip()) for part in key):
        say(
            "That looks like a digest from `top`. It names nobody here: give the key itself.",
            "yellow",
        )


def load_counter(
    reference: str, name: str, key: tuple[str, ...], is_address: bool
) -> tuple[Limiter, Rule, Client]:
    app = load_app(reference)
    rule = load_rule(name, app)
    if not is_address:
        warn_of_a_digest(key)
        return app.limiter, rule, key
    if len(key) != 1:
        raise UsageError("--address takes one KEY")
    request = RequestInfo(remote_addr=key[0].strip(), raw={})
    if app.site is None or (rule.key and rule not in app.view_rules()):
        return app.limiter, rule, request
    routes = app.site.routes()
    on_routes = [
        each for route in routes for each in (*route.rules(), *app.site.per_view_rules(route))
    ]
    if rule in app.view_rules() and rule not in (*on_routes, *app.site.login_rules):
        raise UsageError(f"{rule.name!r} is a DRF throttle: give its cache key, with no --address")
    # A framework's keys need its own request. This is the counter that they fall back to.
    keyless = copy_limiter(app.limiter, key=None, safelist=None, blocklist=None)
    algorithm = app.limiter.find_algorithm(rule)
    return keyless, rule.replace(key=None, name=rule.name, algorithm=algorithm), request


def copy_limiter(limiter: Limiter, **changes: Any) -> Limiter:
    """Return a limiter with these options changed, and no monitor, so that it records nothing."""
    store = limiter.store if limiter.options["store"] is None else limiter.options["store"]
    return Limiter(**{**limiter.options, "store": store, "monitor": None, **changes})


def _load(reference: str) -> Any:
    module, _, attribute = (part.strip() for part in reference.partition(":"))
    if not module or not attribute or module.endswith(".py") or "/" in module:
        raise ClickException(f"{reference!r} is not module:attribute, like myapp.wsgi:application")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        with redirect_stdout(sys.stderr):  # What an app prints must not get into --json.
            path, called, arguments = attribute.partition("(")
            found: Any = reduce(getattr, path.split("."), importlib.import_module(module))
            return _call(found, arguments) if called else found
    except (Exception, SystemExit) as error:
        raise ClickException(f"cannot load {reference}: {type(error).__name__}: {error}") from None


def _call(factory: Any, arguments: str) -> Any:
    """With literal arguments only, as gunicorn does."""
    call: Any = ast.parse(f"factory({arguments}", mode="eval").body
    keywords = {each.arg: ast.literal_eval(each.value) for each in call.keywords}
    return factory(*map(ast.literal_eval, call.args), **keywords)
