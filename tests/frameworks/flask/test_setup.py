"""Flask apps whose set-up only a stack frame or a name could once have told apart."""

import gc
import tracemalloc
from contextlib import suppress

import flask
import flask.views
import pytest
from flask.views import View
from werkzeug.datastructures import Headers

from throttle_core import ConfigError, RequestInfo, Rule
from throttle_core.views import find_site
from throttle_flask import Throttle, _internals, charge, limit, peek


def make_app(**options):
    app = flask.Flask("shop")
    Throttle(app, **options)
    return app


def make_blueprint():
    api = flask.Blueprint("api", __name__)
    api.add_url_rule("/", "home", lambda: "hello")
    return api


def count_passing(app, path="/", most=8):
    return [app.test_client().get(path).status_code for _ in range(most)].count(200)


def test_each_app_of_a_factory_keeps_the_limits_that_it_registered():
    api = make_blueprint()

    def create_app(rate):
        app = make_app()
        limit(rate, name="api")(api)
        app.register_blueprint(api)
        return app

    apps = [create_app(rate) for rate in ("2/minute", "1000/minute", "3/minute")]
    assert [count_passing(app) for app in apps] == [2, 8, 3]


def test_a_module_level_limit_stays_when_a_factory_replaces_its_own():
    api = limit("4/minute")(make_blueprint())
    apps = [make_app(), make_app()]
    for app, rate in zip(apps, ("2/hour", "1000/hour"), strict=True):
        app.register_blueprint(limit(rate, name="own")(api))
    assert [count_passing(app) for app in apps] == [2, 4]


@pytest.mark.parametrize(("added", "passing"), [("99/minute", 4), ("99/hour", 4), ("2/hour", 2)])
def test_a_module_level_limit_stays_when_only_one_app_adds_another(added, passing, caplog):
    api, apps = limit("4/minute")(make_blueprint()), [make_app() for _ in range(3)]
    for app in apps:
        app.register_blueprint(limit(added)(api) if app is apps[1] else api)
    assert [count_passing(app) for app in apps] == [4, passing, 4]
    assert caplog.text.count("give both one name=") == 1


@pytest.mark.parametrize(("has_lambda", "most_rules"), [(False, 1), (True, 2)])
def test_a_factorys_limits_do_not_pile_up(has_lambda, most_rules):
    api = make_blueprint()
    for _ in range(5):
        key = (lambda request: "ann") if has_lambda else None
        (app := make_app()).register_blueprint(limit("2/minute", key=key)(api))
        assert count_passing(app) == 2
    names = [rule.name for rule in find_site(app).rules()]
    assert names == ["api.home@api", "api.home@api#2"][:most_rules]


def test_a_name_on_a_blueprint_and_on_its_parent_and_view_is_charged_once():
    api, outer, app = flask.Blueprint("api", __name__), flask.Blueprint("v1", __name__), make_app()
    api.add_url_rule("/", "home", limit("3/minute", name="api")(lambda: "hello"))
    outer.register_blueprint(limit("3/minute", name="api")(api))
    app.register_blueprint(limit("3/minute", name="api")(outer))
    assert count_passing(app) == 3


@pytest.mark.parametrize(("options", "passing"), [({"cost": 0}, 4), ({"count_if": callable}, 3)])
def test_a_blueprints_lighter_charge_does_not_stand_for_the_views(options, passing):
    api, app = flask.Blueprint("api", __name__), make_app()
    api.add_url_rule("/", "home", limit("4/minute", name="api")(lambda: "hello"))
    app.register_blueprint(limit("4/minute", name="api", **options)(api))
    assert count_passing(app) == passing


def test_a_limit_that_is_added_after_registration_works():
    api, app = make_blueprint(), make_app()
    app.register_blueprint(api)
    assert count_passing(app, most=1) == 1
    limit("2/minute")(api)
    assert count_passing(app) == 2


def test_a_limit_that_comes_after_several_apps_is_an_error():
    api, apps = make_blueprint(), [make_app(), make_app()]
    for app in apps:
        app.testing = True
        app.register_blueprint(api)
        limit("2/hour")(api)
    for app in apps * 2:
        with pytest.raises(ConfigError, match="before register_blueprint"):
            count_passing(app)


def test_helpers_that_share_a_name_cannot_be_called_for_free():
    app, sent = make_app(), []
    first, second = (limit("3/minute", name="sms")(lambda: sent.append(1)) for _ in range(2))
    app.add_url_rule("/", "home", lambda: str([first(), *(second() for _ in range(50))]))
    assert (app.test_client().get("/").status_code, len(sent)) == (429, 3)


@pytest.mark.parametrize("how", ["count_if raises", "passthrough"])
def test_a_slot_is_released_in_odd_endings(how):
    app, slot = make_app(), Rule("1 at once", name="slot")
    app.testing = True

    @app.get("/")
    def view():
        if how == "passthrough":
            body = flask.stream_with_context(str(charge(slot, "ann")).encode() for _ in range(1))
            return flask.Response(body, direct_passthrough=True)
        charge([slot, Rule("9/hour", name="odd", count_if=lambda status: 1 / 0)], "ann")
        raise OSError

    with suppress(ZeroDivisionError), app.test_client().get("/") as response:
        assert "allowed=True" in response.text
    assert find_site(app).limiter.peek(slot, "ann")


def test_an_unlimited_view_shows_no_headers_of_a_response_that_it_shares():
    app, response = make_app(), flask.Response("hello")
    app.add_url_rule("/", "limited", limit("1/hour")(lambda: response))
    app.add_url_rule("/free", "free", lambda: response)
    replies = [app.test_client().get(path).headers for path in ("/", "/free")]
    assert [each.get("RateLimit-Remaining") for each in replies] == ["0", None]


def test_a_view_that_is_named_like_the_static_one_is_limited(tmp_path):
    (tmp_path / "a.txt").write_text("a")
    app, api = make_app(limit="2/minute"), flask.Blueprint("api", __name__, tmp_path, "/files")

    @api.get("/")
    def send_static_file():
        return "hello"

    app.register_blueprint(api)
    assert count_passing(app) == 2
    with app.test_client().get("/files/a.txt") as response:
        assert response.status_code == 200


@pytest.mark.parametrize("captures", [False, True])
def test_a_limit_on_a_function_inside_a_view(captures):
    app = make_app()

    @app.get("/")
    def view():
        request = flask.request._get_current_object()

        @limit("2/minute", key=(lambda _: request.path) if captures else None)
        def work():
            return "hello"

        return work()

    assert [app.test_client().get("/").status_code for _ in range(3)] == [200, 200, 429]


@pytest.mark.slow
@pytest.mark.parametrize("built", ["limit", "rule"])
def test_a_limit_that_is_built_in_each_request_does_not_leak(built):
    app = make_app()

    @app.get("/")
    def view():
        if built == "rule":
            return str(charge(Rule("9999/hour", name="each")).allowed)
        return limit("9999/hour", name="each")(lambda: "hello")()

    def measure(requests):
        assert count_passing(app, most=requests) == requests
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before = measure(100)
        assert measure(500) - before < 200_000
    finally:
        tracemalloc.stop()


def test_a_response_that_is_returned_again_gets_fresh_headers():
    app, response = make_app(limit="3/minute"), flask.Response("hello", headers={"X-Own": "1"})
    app.add_url_rule("/", "home", lambda: response)
    replies = [app.test_client().get("/").headers for _ in range(3)]
    assert [each.getlist("RateLimit-Remaining") for each in replies] == [["2"], ["1"], ["0"]]
    assert replies[-1].getlist("X-Own") == ["1"]


def test_hundreds_of_stray_rules_are_each_reported(caplog):
    app = make_app(rules=[Rule("1/hour", path=f"/gone/{number}") for number in range(500)])
    for number in range(300):
        app.add_url_rule(f"/items{number}/<int:id>", f"item{number}", lambda id: "hello")
    assert app.test_client().get("/items7/1").status_code == 200
    assert ["The nearest is" in each for each in caplog.messages] == [True] * 5 + [False] * 495


def test_a_made_up_request_finds_the_route_of_its_subdomain():
    app = flask.Flask("shop", subdomain_matching=True)
    app.config["SERVER_NAME"] = "example.com"
    Throttle(app)
    app.add_url_rule("/", "home", lambda: "")
    app.add_url_rule("/", "tenant", lambda name: "", subdomain="<name>")
    found = [
        find_site(app).find_route(RequestInfo(headers={"host": host}))
        for host in ("example.com", "acme.example.com")
    ]
    assert [(route.name, params) for route, params in found] == [
        ("home", {}),
        ("tenant", {"name": "acme"}),
    ]


def test_peek_spends_nothing_and_refuses_nothing():
    app, rule = make_app(), Rule("1/hour", name="exports")
    app.add_url_rule("/", "look", lambda: str(peek(rule).remaining))
    app.add_url_rule("/spend", "spend", lambda: str(charge(rule).remaining))
    paths = ["/", "/", "/spend", "/"]
    assert [app.test_client().get(path).text for path in paths] == ["1", "1", "0", "0"]


def test_the_private_parts_of_flask_are_where_they_were():
    app, api = flask.Flask("shop"), make_blueprint()
    with app.test_request_context("/here"):
        assert (_internals.get_app(), _internals.get_request().path) == (app, "/here")
    assert not _internals.is_registered(api)
    app.register_blueprint(api)
    assert _internals.is_registered(api)
    headers = Headers()
    _internals.get_header_list(headers).append(("A", "b"))
    assert headers["a"] == "b"
    assert _internals.is_made_by_as_view(View.as_view("any"))
    assert not _internals.is_made_by_as_view(make_app)


def test_a_factory_may_give_a_class_a_new_limit_of_the_same_name():
    class Login(flask.views.MethodView):
        def get(self):
            return "", 401

    def count_admitted(rate):
        app = flask.Flask(__name__)
        Throttle(app)
        limit(rate, name="login", count_if=lambda status: status == 401)(Login)
        app.add_url_rule("/", view_func=Login.as_view("login"))
        return lambda: [app.test_client().get("/").status_code for _ in range(5)].count(401)

    assert [count() for count in [count_admitted("2/hour"), count_admitted("4/hour")]] == [2, 4]
