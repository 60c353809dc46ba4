"""A limit in an annotation keeps one counter, however often the annotation is evaluated."""

import sys
import types
from typing import Annotated, Any

import fastapi
import pytest
from fastapi import APIRouter, Depends, FastAPI
from fastapi.testclient import TestClient

from throttle_core import ConfigError
from throttle_fastapi import Throttle, limit

from ...support.asgi_calls import statuses

FASTAPI = tuple(map(int, fastapi.__version__.split(".")[:2]))
PRELUDES = {"strings": "from __future__ import annotations\nHidden = int"}
if sys.version_info >= (3, 14):
    PRELUDES["lazy"] = "Hidden = int"
    PRELUDES["lazy, with an undefined name"] = (
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from shop import Hidden"
    )

SOURCE = """
from dataclasses import dataclass
from functools import lru_cache, partial, wraps
from typing import Annotated, Any
from fastapi import Depends
from throttle_fastapi import limit

calls = []

def who(request, prefix=""):
    calls.append(request.path)
    return prefix + "ann"

def other():
    return 1

def guard(limit):
    return lambda decision=Depends(limit): decision

def function(
    held: Annotated[Any, Depends(limit("2/hour", key=partial(who, prefix="a")))],
    hidden: Hidden = Depends(other),
):
    pass

def with_lambda(held: Annotated[Any, Depends(limit("2/hour", key=lambda r: who(r)))]):
    pass

def through_a_factory(
    held: Annotated[Any, Depends(guard(limit("2/hour", key=partial(who))))],
    hidden: Hidden = Depends(other),
):
    pass

def nested(held: Annotated[Any, Depends(function)], hidden: Hidden = Depends(other)):
    pass

class Service:
    def __init__(
        self,
        held: Annotated[Any, Depends(limit("2/hour", key=partial(who)))],
        hidden: Hidden = Depends(other),
    ):
        pass

class Helper:
    def __call__(
        self,
        held: Annotated[Any, Depends(limit("2/hour", key=partial(who)))],
        hidden: Hidden = Depends(other),
    ):
        pass

    def method(
        self,
        held: Annotated[Any, Depends(limit("2/hour", key=partial(who)))],
        hidden: Hidden = Depends(other),
    ):
        pass

@dataclass
class Record:
    held: Annotated[Any, Depends(limit("2/hour", key=partial(who)))]

instance, method, bound = Helper(), Helper().method, partial(function)
wrapped = wraps(function)(lambda **values: function(**values))

@limit("2/hour")
async def decorated(number: int = 1, hidden: Hidden = Depends(other)):
    return number
"""
KINDS = "function through_a_factory nested Service instance method bound wrapped Record decorated"


@pytest.fixture(params=PRELUDES)
def load(request, monkeypatch):
    def load(name="shop"):
        monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
        exec(PRELUDES[request.param] + SOURCE, vars(module))
        return module

    return load


def serve(*dependencies, **options):
    app = FastAPI()
    for path, dependency in zip(("/a", "/b"), dependencies, strict=False):

        async def endpoint():
            pass

        endpoint.__qualname__ = path[1:]
        app.get(path, dependencies=[Depends(dependency)])(endpoint)
    return app, Throttle(app, **options)


def test_two_modules_that_spell_a_limit_alike_each_have_their_own(load):
    first, second = load("first"), load("second")
    app, _ = serve(first.with_lambda, second.with_lambda)
    assert statuses(app, "/a", "/a", "/b", "/a", "/b") == [200, 200, 200, 429, 200]
    assert (first.calls, second.calls) == (["/a"] * 3, ["/b"] * 2)


@pytest.mark.parametrize("kind", KINDS.split())
def test_the_counter_stays_when_an_override_is_added(load, kind):
    dependency = getattr(load(), kind)
    if FASTAPI < (0, 124) and kind in ("Service", "instance", "bound", "Record"):
        pytest.skip("This FastAPI evaluates the annotations of functions alone")
    app, _ = serve(dependency, dependency, per_view="1/hour" if kind == "decorated" else None)
    assert statuses(app, "/b") == [200]
    app.dependency_overrides[print] = print
    assert statuses(app, "/b", "/b") == [200, 429]


def test_the_apps_functions_are_left_as_they_were(load):
    shop = load()
    app, _ = serve(shop.function, shop.nested)
    assert statuses(app, "/a", "/b") == [200, 200]
    assert (vars(shop.function), vars(shop.nested)) == ({}, {})


def test_under_overrides_each_limit_of_a_route_keeps_its_own_counter(load):
    shop, app = load(), FastAPI()
    limits = [shop.function, limit("9/hour"), shop.with_lambda]
    for path in "/a", "/b":  # One factory makes both endpoints, so they have one name.
        app.get(path, dependencies=[*map(Depends, limits)])(make_endpoint())
    limiter = Throttle(app).limiter
    app.dependency_overrides[print] = print
    assert statuses(app, "/a", "/b", "/a", "/b", "/a") == [200, 200, 200, 200, 429]
    name = f"{__name__}.{make_endpoint().__qualname__}#2"
    assert limiter.peek(name, "testclient").remaining == 7


@pytest.mark.parametrize("load", ["strings"], indirect=True)
def test_under_overrides_a_limit_on_a_nameless_endpoint_asks_for_a_name(load):
    shop, app = load(), FastAPI()
    app.get("/", dependencies=[Depends(shop.function)])(lambda: None)
    Throttle(app)
    app.dependency_overrides[print] = print
    with pytest.raises(ConfigError, match="name="):
        TestClient(app).get("/")


def make_endpoint():
    def endpoint():
        pass

    return endpoint


def test_a_dependency_that_a_route_has_twice_is_charged_once(load):
    shop, app = load(), FastAPI()
    app.get("/", dependencies=[Depends(shop.function), Depends(shop.nested)])(lambda: None)
    Throttle(app)
    assert (statuses(app, "/"), shop.calls) == ([200], ["/"])


@pytest.mark.parametrize("is_mounted", [False, True])
def test_a_limit_in_an_override_has_one_counter(load, is_mounted):
    shop, inner = load(), FastAPI()
    inner.get("/", dependencies=[Depends(shop.other)])(make_endpoint())
    app = FastAPI() if is_mounted else inner
    if is_mounted:
        app.mount("", inner)
    Throttle(app)
    assert statuses(app, "/") == [200]
    inner.dependency_overrides = {shop.other: shop.with_lambda, print: 7}
    assert statuses(app, "/", "/", "/") == [200, 200, 429]


@pytest.mark.parametrize("kind", ["function", "decorated"])
def test_an_endpoint_at_two_prefixes_has_one_counter(load, kind):
    app, router = FastAPI(), APIRouter()
    router.get("/")(getattr(load(), kind))
    app.include_router(router, prefix="/v1")
    app.include_router(router, prefix="/v2")
    Throttle(app)
    assert statuses(app, "/v1/", "/v2/", "/v1/", "/v2/") == [200, 200, 429, 429]


def test_a_limit_in_an_annotation_without_depends_names_its_fix():
    app = FastAPI()
    Throttle(app)

    @app.get("/")
    def home(decision: Annotated[Any, limit("1/hour")] = None):
        pass

    with pytest.raises(ConfigError, match=r"'decision' has a limit .* write Depends\(limit"):
        TestClient(app).get("/")
