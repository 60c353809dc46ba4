"""The cases that are timed and profiled. Each has one app: bare, and behind each limiter."""

import asyncio
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter, process_time
from typing import Any

from tests.support.redis_servers import RedisServer

from . import candidates as apps
from . import realistic
from . import view_candidates as views
from .calling import Timer, addresses, call_asgi, call_wsgi, ipv6_addresses

_SEND_NO_HEADERS = ("bare", "asgi-ratelimit", "django-ratelimit", "DRF's throttle")
_FEW, _MANY = tuple(addresses(320)), tuple(addresses(20_000))


@dataclass
class Case:
    apps: dict[str, Any]
    clients: Sequence[str] = _FEW
    proxied: bool = False
    limited: bool = True
    timer: Timer = perf_counter
    loop: asyncio.Runner | None = None
    """For ASGI apps."""
    tasks: int = 1
    django_settings: dict[str, Any] = field(
        default_factory=lambda: {"THROTTLE": apps.LIKE_THE_PEERS}
    )

    def __post_init__(self) -> None:
        self.apps.setdefault("bare", apps.bare_starlette() if self.loop else apps.bare_flask())

    def call(self, name: str, clients: Sequence[str]) -> float:
        """Seconds a request, for one candidate."""
        counted = self.limited and name not in _SEND_NO_HEADERS
        how = {"counted": counted, "proxied": self.proxied, "timer": self.timer}
        if self.loop is None:
            return call_wsgi(self.apps[name], clients, **how)
        return self.loop.run(call_asgi(self.apps[name], clients, tasks=self.tasks, **how))


@contextmanager
def open_cases(wanted: str) -> Iterator[dict[str, Case]]:
    """Those with this in their name."""
    with RedisServer() as redis, tempfile.TemporaryDirectory() as folder, asyncio.Runner() as loop:
        views.set_up_django(redis.url)
        cases = {
            **_site_cases(redis.url, f"sqlite:///{folder}/limits.db", loop),
            **_view_cases(loop),
            **_default_cases(loop),
            **_realistic_cases(redis, loop),
            **_feature_cases(redis.url, wanted),
        }
        yield {name: case for name, case in cases.items() if wanted in name}


def _flask_apps(store: str, algorithm: str = "sliding-window") -> dict[str, Any]:
    named = {"throttle": apps.throttle_flask(store, algorithm=algorithm)}
    if algorithm in apps.IN_FLASK_LIMITER:
        named["Flask-Limiter"] = apps.with_flask_limiter(store, algorithm=algorithm)
    if algorithm in apps.IN_THROTTLED_PY:
        named["throttled-py"] = apps.with_throttled_py(store, algorithm=algorithm)
    return named


def _site_cases(redis: str, sqlite: str, loop: asyncio.Runner) -> dict[str, Case]:
    def behind_a_proxy(clients: Sequence[str]) -> Case:
        theirs = apps.with_flask_limiter(proxied=True)
        return Case({"throttle": apps.throttle_flask(), "Flask-Limiter": theirs}, clients, True)

    def starlette_apps(store: str) -> dict[str, Any]:
        return {"throttle": apps.throttle_starlette(store), "slowapi": apps.with_slowapi(store)}

    three_rates = {
        "throttle": apps.throttle_flask(redis, apps.THREE_RATES),
        "Flask-Limiter": apps.with_flask_limiter(redis, apps.THREE_RATES),
    }
    fixed_window = {"asgi-ratelimit": apps.with_asgi_ratelimit()}
    asgi = partial(Case, loop=loop)
    return {
        "WSGI, memory": Case(_flask_apps(apps.MEMORY)),
        "WSGI, memory, new clients behind a proxy": behind_a_proxy(_MANY),
        "WSGI, memory, the same with IPv6": behind_a_proxy(ipv6_addresses(20_000)),
        "WSGI, memory, a `key` function": Case({"throttle": apps.throttle_flask(key=_ip)}),
        "ASGI, memory": asgi(starlette_apps(apps.MEMORY) | fixed_window),
        "WSGI, Redis": Case(_flask_apps(redis)),
        "WSGI, Redis, three rates": Case(three_rates),
        "ASGI, Redis, 1 task": asgi(starlette_apps(redis)),
        "ASGI, Redis, 64 tasks": asgi(starlette_apps(redis), tasks=64),
        "WSGI, SQLite": Case({"throttle": apps.throttle_flask(sqlite)}),
        "ASGI, SQLite, 64 tasks": asgi({"throttle": apps.throttle_starlette(sqlite)}, tasks=64),
    }


def _view_cases(loop: asyncio.Runner) -> dict[str, Case]:
    asgi, options = partial(Case, loop=loop), apps.LIKE_THE_PEERS
    return {
        "A view's limit, Flask": Case(views.flask_apps(**options)),
        "A view's limit with a `key` function, Flask": Case(views.flask_apps(_ip, **options)),
        "A view's limit, FastAPI": asgi(views.fastapi_apps(**options)),
        "A view's limit in `Depends`, FastAPI": asgi(
            views.fastapi_apps(as_dependency=True, **options)
        ),
        "A view's limit, Django": Case(views.django_apps()),
        "A view's limit, DRF": Case(views.drf_apps()),
        "A view with no limit, Flask": Case(views.unlimited_flask_route(), limited=False),
        "A view with no limit, FastAPI": asgi(views.unlimited_fastapi_route(), limited=False),
        "A view with no limit, Django": Case(views.unlimited_django_route(), limited=False),
    }


def _default_cases(loop: asyncio.Runner) -> dict[str, Case]:
    """With no option: the store that a server's workers share, and the sliding log on a view."""

    def log_and_counter(clients: Sequence[str]) -> Case:
        log = apps.throttle_flask(algorithm="sliding-log")
        return Case({"throttle": apps.throttle_flask(), "with the sliding log": log}, clients)

    site = _flask_apps(apps.MEMORY) | {"throttle": apps.throttle_flask(store=None)}
    return {
        "Defaults, WSGI": Case(site),
        "Defaults, a view's limit, Flask": Case(views.flask_apps()),
        "Defaults, a view's limit, FastAPI": Case(views.fastapi_apps(), loop=loop),
        "Defaults, a view's limit, Django": Case(views.django_apps(), django_settings={}),
        "Defaults, a view's limit, DRF": Case(views.drf_apps(), django_settings={}),
        "Counter and log, new clients": log_and_counter(_MANY),
        "Counter and log, 100 clients": log_and_counter(_FEW[:100]),
    }


def _realistic_cases(redis: RedisServer, loop: asyncio.Runner) -> dict[str, Case]:
    def cpu_time_of_both() -> float:
        used = redis.admin.info("cpu")
        return process_time() + used["used_cpu_user"] + used["used_cpu_sys"]

    case = partial(Case, clients=_MANY, proxied=True, timer=cpu_time_of_both)
    options = apps.LIKE_THE_PEERS | {"store": redis.url}
    django = partial(case, django_settings=realistic.django_settings(**options))
    return {
        "Realistic, Flask": case(realistic.flask_apps(redis.url, **options)),
        "Realistic, FastAPI": case(realistic.fastapi_apps(redis.url, **options), loop=loop),
        "Realistic, FastAPI, 64 tasks": case(
            realistic.fastapi_apps(redis.url, **options), loop=loop, tasks=64
        ),
        "Realistic, Django": django(realistic.django_apps()),
        "Realistic, DRF": django(realistic.drf_apps()),
    }


def _feature_cases(redis: str, wanted: str) -> dict[str, Case]:
    def controlled(store: str) -> Case:
        none, many = apps.with_controls(store, 0), apps.with_controls(store, 1000)
        return Case({"throttle": none, "with 1,000": many})

    return {
        **{
            f"`{algorithm}`, {where}": Case(_flask_apps(store, algorithm))
            for algorithm in ("sliding-log", "token-bucket", "fixed-window", "calendar")
            for where, store in (("memory", apps.MEMORY), ("Redis", redis))
        },
        **{
            name: controlled(store)
            for name, store in (("Controls, memory", apps.MEMORY), ("Controls, Redis", redis))
            if wanted in name  # They are slow to set up.
        },
        "A monitored view's limit, Flask": Case(views.monitored_flask_apps()),
        "A monitored view's limit, Flask, new clients": Case(views.monitored_flask_apps(), _MANY),
    }


def _ip(request: Any) -> str:
    return request.ip
