"""A request that fails is still counted, and a rule that cannot be previewed is named."""

import asyncio
import json

import pytest
from fastapi import Depends, FastAPI, Request, Response
from fastapi.testclient import TestClient

from throttle_core import ConfigError, RequestInfo, Rule
from throttle_core.views import find_site, preview
from throttle_fastapi import Throttle, charge, limit

from ...support.asgi_calls import statuses


def email(request):
    return json.loads(request.state.body)["email"]


@pytest.fixture
def app():
    app = FastAPI()

    @app.middleware("http")
    async def keep_the_body(request, call_next):
        request.state.body = await request.body()
        return await call_next(request)

    return app


def test_broken_bodies_count_under_the_sites_other_rules(app):
    app.post("/")(lambda: "hello")
    Throttle(app, limit="5/hour", rules=Rule("9/hour", name="by-email", key=email))
    assert statuses(app, *["POST /"] * 6, content="{") == [500] * 5 + [429]


def test_broken_bodies_count_under_the_other_rules_of_one_dependency(app):
    both = limit(Rule("9/hour", key=email), Rule("5/hour"))
    app.post("/", dependencies=[Depends(both)])(lambda: "hello")
    Throttle(app)
    assert statuses(app, *["POST /"] * 6, content="{") == [500] * 5 + [429]


@pytest.mark.parametrize("key", [500, Exception])
def test_count_if_judges_the_status_that_a_catch_all_handler_gives(app, key):
    app.add_exception_handler(key, lambda request, error: Response("Who are you?", 401))
    app.get("/")(limit("2/hour", count_if=lambda status: status == 401)(lambda: 1 / 0))
    Throttle(app)
    assert statuses(app, "/", "/", "/") == [401, 401, 429]


@pytest.mark.parametrize("trouble", ["debug", "a broken handler"])
def test_count_if_judges_a_500_that_no_handler_renders(app, trouble):
    app.debug = trouble == "debug"
    app.add_exception_handler(500, lambda request, error: 1 / 0)
    app.get("/")(limit("1/hour", count_if=lambda status: status == 200)(lambda: 1 / 0))
    Throttle(app)
    assert statuses(app, "/", "/") == [500, 500]


@pytest.mark.parametrize("debug", [False, True])
def test_a_request_whose_middleware_raises_is_counted(debug):
    app = FastAPI(debug=debug)
    app.middleware("http")(lambda request, call_next: 1 / 0)
    Throttle(app, limit="1/hour")
    assert statuses(app, "/", "/") == [500, 429]
    with pytest.raises(ZeroDivisionError):
        TestClient(app).get("/")


def test_a_charge_that_is_never_awaited_fails_its_request():
    app = FastAPI()
    Throttle(app)

    @app.get("/")
    async def home(request: Request):
        charge(request, Rule("1/hour", name="a"))

    assert statuses(app, "/") == [500]
    with pytest.raises(ConfigError, match="add `await`"):
        TestClient(app).get("/")


@pytest.mark.parametrize("argument", ["key", "cost", "rates"])
@pytest.mark.parametrize("is_decorator", [False, True])
def test_a_preview_passes_over_a_limit_that_has_a_depends(app, argument, is_decorator):
    depends = Depends(lambda: 1)
    if argument == "rates":
        metered = limit(depends, period=60, name="metered")
    else:
        metered = limit("1/hour", name="metered", **{argument: depends})
    view = limit("5/hour", name="plain")(lambda: "hello")
    dependencies = [] if is_decorator else [Depends(metered)]
    app.get("/", dependencies=dependencies)(metered(view) if is_decorator else view)
    limiter = Throttle(app).limiter
    found = asyncio.run(preview(find_site(app), RequestInfo(remote_addr="203.0.113.9"), limiter))
    assert (found.passed_over, found.decision.rule) == (["rule 'metered'"], "plain")
