"""The store URLs that take their address from the project's CACHES or DATABASES."""

import re
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from django.core.cache import caches
from django.core.cache.backends.dummy import DummyCache
from django.core.cache.backends.locmem import LocMemCache
from django.core.cache.backends.redis import RedisCache
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.utils.module_loading import import_string

from throttle_core import Batch, ConfigError, Limiter, MemoryStore, Outcome, Store
from throttle_core.serving import choose_timeout

from ._internals import get_redis_client, is_test_environment

_URL = re.compile(r"django-(cache|db)://([^?]*?)/?(?:\?(.*))?", re.IGNORECASE | re.DOTALL)
_MISSPELT_URL = re.compile(r"django[-_+ ]?(cache|db|database)s?\s*(:|$)", re.IGNORECASE)
_OPTIONS = {"cache": ("throttle_timeout",), "db": ("throttle_timeout", "throttle_table")}
_OR_A_URL = 'or set THROTTLE["store"] to a "redis://", "postgresql://" or "sqlite://" URL'


class _SecretUrl(str):
    def __repr__(self) -> str:
        return "'********'"


def hide_password(setting: Mapping[Any, object]) -> None:
    """Keep the store's URL out of Django's debug page and error mails, which list the settings."""
    for name, url in setting.items():
        is_url = str(name).strip().lower() == "store" and isinstance(url, str)
        if is_url and isinstance(setting, MutableMapping) and re.search("[@=]", str(url)):
            setting[name] = _SecretUrl(url)


def resolve_store(option: object) -> object:
    """Return what a `django-cache://` or `django-db://` URL stands for, or any other value as is.

    Raises:
        ConfigError: The URL names nothing that can keep counts, or a store package is missing.
    """
    if not isinstance(option, str):
        return option
    if not (parts := _URL.fullmatch(option.strip())):
        if _MISSPELT_URL.match(option.strip()):
            raise ConfigError(
                'THROTTLE["store"] is misspelt: write "django-db://default" or '
                '"django-cache://default"'
            )
        return option
    kind, alias = parts[1].lower(), parts[2].strip() or "default"
    # First, since the rest of a password that was typed in the alias's place is not an option.
    _check_alias(alias, *(("CACHES", caches) if kind == "cache" else ("DATABASES", connections)))
    query = parse_qsl(parts[3] or "", keep_blank_values=True)
    options = {name.lower(): value for name, value in query}
    if options.keys() - {*_OPTIONS[kind], "timeout"}:
        known = " and ".join(f"?{name}=" for name in _OPTIONS[kind])
        raise ConfigError(f"django-{kind}:// has an unknown option: it takes {known}")
    if options.keys() & {"throttle_timeout", "timeout"}:
        options["throttle_timeout"] = str(choose_timeout(None, options, 0))
    # Tests open the store too, which connects to nothing, so that they find a wrong setting.
    store = _open_cache(alias, options) if kind == "cache" else _open_database(alias, options)
    if store is None:  # The project's own is one process's, so the default store does better.
        return None
    return "memory://" if is_test_environment() else ProjectStore(store)


def _open_cache(alias: str, options: Mapping[str, str]) -> Store | None:
    try:
        cache: Any = caches.create_connection(alias)
    except (ImportError, ImproperlyConfigured) as error:
        raise ConfigError(
            f"the cache {alias!r} cannot be used ({error}): fix it, {_OR_A_URL}"
        ) from error
    if isinstance(cache, LocMemCache | DummyCache):
        return None
    is_django_redis = find_spec("django_redis") and isinstance(
        cache, import_string("django_redis.cache.RedisCache")
    )
    if not (is_django_redis or isinstance(cache, RedisCache)):
        raise ConfigError(
            f"the cache {alias!r} is a {type(cache).__name__}, which cannot count exactly: name a "
            f'Redis cache, use "django-db://default", {_OR_A_URL}'
        )
    _require("throttle_redis", f"the cache {alias!r}")
    try:
        client = cache.client.get_client(write=True) if is_django_redis else get_redis_client(cache)
    except (NotImplementedError, ValueError, ImproperlyConfigured) as error:
        # The error's own words may quote a password.
        raise ConfigError(
            f"the cache {alias!r} names no single Redis server ({type(error).__name__}): fix its "
            f"LOCATION, {_OR_A_URL}"
        ) from None
    timeout = float(options["throttle_timeout"]) if options else None
    store: Store = import_string("throttle_redis.RedisStore")(client, timeout=timeout)
    return store


def _open_database(alias: str, options: Mapping[str, str]) -> Store | None:
    try:
        database: Any = connections.create_connection(alias)
        if database.vendor == "postgresql":
            _require("throttle_postgres", f"the database {alias!r}")
            return Limiter(store=_build_postgres_url(database, options)).store
    except ImproperlyConfigured as error:
        cause = " ".join(str(error).split())
        raise ConfigError(
            f"the database {alias!r} cannot be used ({cause}): fix it, {_OR_A_URL}"
        ) from error
    if database.vendor != "sqlite":
        raise ConfigError(
            f"the database {alias!r} is not PostgreSQL or SQLite, but "
            f"{database.settings_dict['ENGINE']}: name another database, {_OR_A_URL}"
        )
    name = str(database.settings_dict["NAME"])
    if not name or database.is_in_memory_db():
        return None
    _require("throttle_sqlite", f"the database {alias!r}")
    # The counts get a file of their own, or they would wait for the app's transactions.
    path = Path(unquote(urlsplit(name).path) if name.startswith("file:") else name)
    url = f"sqlite:///{quote(str(path.with_stem(f'{path.stem}.throttle')))}"
    timeout = options.get("throttle_timeout")
    return Limiter(store=url if timeout is None else f"{url}?timeout={timeout}").store


def _build_postgres_url(database: Any, options: Mapping[str, str]) -> str:
    # Objects, `autocommit` and `prepare_threshold` are options of psycopg, which libpq refuses.
    parameters = {
        name: str(value)
        for name, value in database.get_connection_params().items()
        if isinstance(value, str | int | PathLike)
        and name not in ("autocommit", "prepare_threshold")
    }
    if role := database.settings_dict["OPTIONS"].get("assume_role"):
        role = re.sub(r"([\\\s])", r"\\\1", role)
        parameters["options"] = f"{parameters.get('options', '')} -c role={role}"
    return "postgresql://?" + urlencode({**parameters, **options}, quote_via=quote)


def _check_alias(alias: str, setting: str, known: Iterable[str]) -> None:
    if alias not in known:
        # An address with a password may have been typed in the alias's place.
        shown = repr(alias) if re.fullmatch(r"[\w.-]+", alias) else "such alias"
        raise ConfigError(
            f'THROTTLE["store"]: {setting} has no {shown}: use one of {", ".join(map(repr, known))}'
        )


def _require(module: str, owner: str) -> None:
    if not find_spec(module):
        extra = module.removeprefix("throttle_")
        raise ConfigError(
            f"to count in {owner}, reinstall throttle from its clone or git URL, "
            f'with its "{extra}" extra'
        )


class ProjectStore:
    """The project's own store, with memory in its place while Django's test environment is set up.

    Each call chooses, because a test runner imports modules before it sets up that environment, and
    a module may keep the limiter that it got then. The methods are those of `Store`.
    """

    def __init__(self, real: Store) -> None:
        self._real = real
        self._memory = MemoryStore()

    def __repr__(self) -> str:
        return repr(self._choose())

    def apply(self, batch: Batch) -> Outcome:
        return self._choose().apply(batch)

    def get(self, keys: Sequence[str], now: int) -> Sequence[bytes | None]:
        return self._choose().get(keys, now)

    def delete(self, keys: Sequence[str]) -> None:
        self._choose().delete(keys)

    def clear(self, prefix: str) -> None:
        self._choose().clear(prefix)

    def close(self) -> None:
        self._real.close()

    async def aapply(self, batch: Batch) -> Outcome:
        return await self._choose().aapply(batch)

    async def aget(self, keys: Sequence[str], now: int) -> Sequence[bytes | None]:
        return await self._choose().aget(keys, now)

    async def adelete(self, keys: Sequence[str]) -> None:
        await self._choose().adelete(keys)

    async def aclear(self, prefix: str) -> None:
        await self._choose().aclear(prefix)

    async def aclose(self) -> None:
        await self._real.aclose()

    def _choose(self) -> Store:
        return self._memory if is_test_environment() else self._real
