"""The pluggy hooks. They run at set-up, never for a request."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, cast

import pluggy

from ._base.checks import callback, several
from ._base.errors import ConfigError, bad_option, log, suggest, without_passwords
from ._stores.memory import MemoryStore
from ._stores.protocol import DefaultStore, Store

hookimpl = pluggy.HookimplMarker("throttle")
_hookspec = pluggy.HookspecMarker("throttle")

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://(.*)", re.DOTALL)
_OUR_STORES = {
    r"(redis|valkey)s?(\+cluster|\+sentinel)?|unix": "redis",
    r"postgres(ql)?(\+\w+)?": "postgres",
    r"sqlite": "sqlite",
}
_OUR_MONITORS = {"top": "monitor", "prometheus": "prometheus", "opentelemetry": "opentelemetry"}
# Never by its bare name, which is a stranger's on PyPI.
_ADD_EXTRA = 'reinstall throttle from its clone or git URL, with its "{}" extra'
_STORE_FORMS = (
    'a URL like "memory://", "sqlite:///limits.db", "postgresql://user@db/app" or '
    '"redis://localhost:6379/0"'
)


class _Hooks:
    @_hookspec
    def throttle_open_store(self, url: str) -> Store | None:
        """A store for this URL, whose scheme is in lower case; None if it is not yours."""

    @_hookspec
    def throttle_open_default_store(self) -> DefaultStore | None:
        """The store for a limiter that names none."""

    @_hookspec
    def throttle_wrap_app(self, app: object, limiter: object) -> object | None:
        """The app behind the limiter; None if it is not your kind of app."""

    @_hookspec
    def throttle_open_monitor(self, name: str, limiter: object) -> object | None:
        """A function that takes each decision; None if this name, in lower case, is not yours."""

    @_hookspec
    def throttle_find_site(self, app: object) -> object | None:
        """The `views.Site` of an app that your package has set up; None for any other."""


def open_store(option: object) -> Store:
    # No message here repeats the URL, which may hold a password.
    if option is None:
        found = (each.hook.throttle_open_default_store() for each in _load_default_stores())
        # There is none if the core is installed alone.
        return next((store for stores in found for store in stores), None) or MemoryStore()
    if not isinstance(option, str):
        return _checked(option, "store=")
    if not (parts := _SCHEME.fullmatch(option.strip())):
        raise ConfigError(f"store= has no scheme: use {_STORE_FORMS}")
    scheme, rest = parts[1].lower(), parts[2]
    if scheme == "memory":
        if rest.strip("/"):
            raise ConfigError(
                'store="memory://" takes no path or options: pass MemoryStore(max_keys=...)'
            )
        return MemoryStore()
    ours = [name for schemes, name in _OUR_STORES.items() if re.fullmatch(schemes, scheme)]
    store = ask_plugins(
        "throttle_open_store",
        {"url": f"{scheme}://{rest}"},
        wanted=f'store="{scheme}://..."',
        fix=_ADD_EXTRA.format(ours[0]) if ours else f"install its plugin, or use {_STORE_FORMS}",
    )
    return _checked(store, f"the plugin for {scheme}://")


@cache  # To look for entry points takes longer than all the rest of making a limiter.
def _load_default_stores() -> list[pluggy.PluginManager]:
    from importlib.metadata import entry_points

    managers = []
    # A group of their own, so that this imports no other store's driver.
    for entry in entry_points(group="throttle.default_store"):
        try:
            managers.append(_manager_for(entry.load(), entry.name))
        except Exception as error:
            log.warning("The default store is broken, so each process counts alone: %r", error)
    return managers


def open_monitors(option: object, limiter: object) -> list[Callable[[Any], object]]:
    """The functions that the names in a limiter's `monitor=` stand for."""
    given = option.replace(",", " ").split() if isinstance(option, str) else several(option)
    if not all(isinstance(name, str) for name in given):
        raise bad_option("monitor", option, 'use names like "top"; a function goes in on_decision=')
    monitors = []
    for name in dict.fromkeys(name.strip().lower() for name in given):
        fix = f"install its plugin, or {suggest(name, _OUR_MONITORS)}"
        fix = _ADD_EXTRA.format(_OUR_MONITORS[name]) if name in _OUR_MONITORS else fix
        arguments, wanted = {"name": name, "limiter": limiter}, f"monitor={name!r}"
        monitor = ask_plugins("throttle_open_monitor", arguments, wanted=wanted, fix=fix)
        monitors.append(callback(f"the plugin for {wanted}", monitor, "decision"))
    return monitors


def ask_frameworks(app: object) -> Any:
    """The answer of the framework package that has set up this app, or None."""
    # A group of their own, so that opening a store imports no framework.
    answers, _ = _answers("throttle.frameworks", "throttle_find_site", {"app": app})
    return next((site for _, site in answers), None)


def ask_plugins(hook: str, arguments: Mapping[str, object], *, wanted: str, fix: str) -> Any:
    """The answer of the one installed plugin that has one."""
    answers, broken = _answers("throttle", hook, arguments)
    if not answers:
        raise ConfigError(f"no installed plugin takes {wanted}: {fix}{''.join(broken)}")
    if len(answers) > 1:
        names = " and ".join(name for name, _ in answers)
        raise ConfigError(
            f"the plugins {names} each take {wanted}: uninstall one, or use its class directly"
        )
    return answers[0][1]


def _answers(
    group: str, hook: str, arguments: Mapping[str, object]
) -> tuple[list[tuple[str, Any]], list[str]]:
    """Each plugin's name and answer, and what to say of those that are broken."""
    from importlib.metadata import entry_points  # Slow to import, and memory:// never needs it.

    answers = []
    broken = []
    for entry in sorted(entry_points(group=group), key=lambda entry: entry.name):
        name = f"{entry.name!r} ({entry.dist.name if entry.dist else entry.module})"
        try:
            found = getattr(_manager_for(entry.load(), name).hook, hook)(**arguments)
        except ConfigError:
            raise
        except Exception as error:
            cause = without_passwords(repr(error), str(arguments.get("url", "")))
            log.warning("The throttle plugin %s is broken and was skipped: %s", name, cause)
            broken.append(f"; the plugin {name} is broken: {cause}")
        else:
            answers += [(name, answer) for answer in found]
    return answers, broken


def _manager_for(plugin: object, name: str) -> pluggy.PluginManager:
    """A manager of its own, so that a plugin's faults and answers can be told from the others'."""
    manager = pluggy.PluginManager("throttle")
    manager.add_hookspecs(_Hooks)
    manager.register(plugin, name)
    try:
        manager.check_pending()
    except pluggy.PluginValidationError as error:
        hooks = ", ".join(hook for hook in vars(_Hooks) if hook.startswith("throttle_"))
        log.warning("The throttle plugin %s has a misspelt hook (%s): use %s.", name, error, hooks)
    return manager


def _checked(store: Any, source: str) -> Store:
    if isinstance(store, type):
        raise ConfigError(f"{source} gave a class: use an instance, {store.__name__}(...)")
    # Not `isinstance(store, Store)`, which from Python 3.12 overlooks what `__getattr__` gives.
    if missing := [name for name in vars(Store) if name[0] != "_" and not hasattr(store, name)]:
        raise ConfigError(
            f"{source} gave a {type(store).__name__}, which lacks {', '.join(missing)}: use a "
            f"store (a redis-py client goes inside RedisStore(...)), or {_STORE_FORMS}"
        )
    return cast(Store, store)
