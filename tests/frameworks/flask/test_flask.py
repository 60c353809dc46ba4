"""What is Flask's own: its config, blueprints, class views, async views and extensions."""

import asyncio
import inspect
from functools import partial

import pytest
from flask import Blueprint, Flask, Response, g, request, stream_with_context
from flask.views import MethodView, View
from flask_login import LoginManager, UserMixin, current_user, login_required
from werkzeug.exceptions import HTTPException, TooManyRequests

from throttle_core import ConfigError, Limiter, Rule, param
from throttle_flask import Refused, Throttle, charge, exempt, get_decision, get_limiter, limit
from throttle_wsgi import ThrottleMiddleware


@pytest.fixture
def app():
    app = Flask("shop")
    app.testing = True
    return app


def statuses(app, *requests, **details):
    """Each is a path, or a method and a path."""
    pairs = [["GET", *request.split()][-2:] for request in requests]
    client = app.test_client()
    return [client.open(path, method=method, **details).status_code for method, path in pairs]


def add(target, path, *decorators):
    def view():
        return "hello"

    view.__name__ = view.__qualname__ = path.strip("/")
    for decorator in reversed(decorators):
        view = decorator(view)
    target.get(path)(view)


def test_the_config_wins_and_each_app_of_a_factory_has_its_own_limiter():
    throttle = Throttle(limit="9/hour")
    with pytest.raises(ConfigError, match="call init_app"):
        throttle.limiter  # noqa: B018
    apps = [Flask("a"), Flask("b")]
    apps[0].config.update(THROTTLE_LIMIT="1/hour", THROTTLE_HEADERS="x-ratelimit")
    for app in apps:
        throttle.init_app(app)
    assert [statuses(app, "/", "/") for app in apps] == [[404, 429], [404, 404]]
    assert apps[0].test_client().get("/").headers["X-RateLimit-Limit"] == "1"
    with apps[0].app_context():
        assert throttle.limiter is get_limiter()
        assert throttle.limiter.rules[0].limit == "1/hour"


def test_set_up_that_would_do_nothing_is_an_error(app, caplog):
    app.config["THROTTLE_LIMIT"] = "1/hour"
    with pytest.raises(ConfigError, match="not both"):
        Throttle(app, Limiter())
    with pytest.raises(ConfigError, match="takes the Flask app"):
        Throttle(Blueprint("api", __name__))
    with pytest.raises(ConfigError, match="options go to Throttle"):
        limit("1/hour")(app)
    Throttle(app)
    with pytest.raises(ConfigError, match="has a Throttle already"):
        Throttle(app)
    app.config.update(THROTTLE_STORE="redis://late", RATELIMIT_DEFAULT="1/hour")
    with pytest.raises(ConfigError, match="THROTTLE_STORE was set after"):
        statuses(app, "/")
    del app.config["THROTTLE_STORE"]
    statuses(app, "/")
    assert "are Flask-Limiter's" in caplog.text


@pytest.mark.parametrize("between", [[], [login_required], [limit("9/hour")]])
def test_a_limit_above_the_route_is_an_error(app, between):
    Throttle(app)
    add(app, "/other")
    add(Flask("unused"), "/login", limit("1/hour"), *between, app.get("/login"))
    for _ in range(2):
        with pytest.raises(ConfigError, match="login is served at /login without its limit"):
            statuses(app, "/other")


def test_a_function_may_be_served_with_a_limit_and_without(app):
    def view():
        return "hello"

    Throttle(app)
    app.add_url_rule("/free", "free", view)
    app.add_url_rule("/limited", "limited", limited := limit("1/hour")(view))
    assert statuses(app, "/free", "/free", "/limited", "/limited") == [200, 200, 200, 429]
    assert inspect.signature(limited) == inspect.signature(view)


def test_a_blueprints_limit_counts_each_route_apart_and_covers_nested_ones(app):
    api, inner, shared, free = (Blueprint(name, __name__) for name in ("api", "in", "sh", "free"))
    for blueprint in api, inner, shared, free:
        add(blueprint, "/a")
        add(blueprint, "/b", exempt)
    limit("1/hour")(api)
    api.register_blueprint(inner, url_prefix="/in")
    for blueprint in api, shared, exempt(free):
        app.register_blueprint(blueprint, url_prefix=f"/{blueprint.name}")
    limit("2/hour", name="shared")(shared)  # After it is registered.
    throttle = Throttle(app, per_view="1/hour")
    assert statuses(app, *["/api/a", "/api/b", "/api/in/a"] * 2) == [200] * 3 + [429] * 3
    assert statuses(app, "/sh/a", "/sh/a", "/sh/b") == [200, 200, 429]
    assert statuses(app, "/free/a", "/free/a") == [200, 200]
    assert throttle.limiter.reset("api.in.a@api", "127.0.0.1")
    assert statuses(app, "/api/in/a") == [200]


def test_a_blueprints_limit_with_no_set_up_is_an_error(app):
    add(api := Blueprint("api", __name__), "/a")
    app.register_blueprint(api)
    limit("1/hour")(api)
    with pytest.raises(ConfigError, match=r"call Throttle\(app\)"):
        statuses(app, "/a")


def test_static_files_are_exempt(tmp_path):
    (tmp_path / "a.css").write_text("")
    app = Flask("shop", static_folder=tmp_path, static_url_path="/static")
    app.register_blueprint(Blueprint("ui", __name__, tmp_path, "/static", url_prefix="/ui"))
    Throttle(app, limit="1/hour", per_view="1/hour")
    assert statuses(app, *["/static/a.css", "/ui/static/a.css"] * 2, buffered=True) == [200] * 4


def test_method_views(app):
    @limit("4/hour")
    class Items(MethodView):
        decorators = (limit("5/hour"),)

        @exempt
        def get(self):
            return "list"

        @limit("1/hour")
        async def post(self):
            return "made"

    class Orders(Items):
        pass

    seen = []
    Throttle(app, limit="9/hour", on_decision=lambda d: seen.extend(q.rule for q in d.quotas))
    app.add_url_rule("/items", view_func=Items.as_view("items"))
    app.add_url_rule("/things", view_func=Items.as_view("things"))
    app.add_url_rule("/orders", view_func=Orders.as_view("orders"))
    assert statuses(app, "HEAD /items", "POST /items") == [200, 200]
    names = [name.rpartition(">.")[2] for name in seen]
    assert names == ["Items", "Items#2", "default", "Items", "Items#2", "Items.post"]
    assert statuses(app, "POST /things", "/things", "/items", "/orders") == [429, 200, 429, 200]


def test_a_class_that_is_limited_after_it_is_routed_is_an_error(app):
    class Page(View):
        def dispatch_request(self):
            return "page"

    Throttle(app)
    app.add_url_rule("/", view_func=Page.as_view("page"))
    limit("1/hour")(Page)
    with pytest.raises(ConfigError, match="Page is served at / without its limit"):
        statuses(app, "/")


def test_an_async_view_below_login_required_is_limited_by_user(app, store_url):
    class User(UserMixin):
        def __init__(self, id):
            self.id = id

    app.secret_key = "only for tests"
    LoginManager(app).request_loader(lambda r: r.args.get("as") and User(r.args["as"]))
    throttle = Throttle(app, store=store_url, namespace=f"flask{id(app)}")

    @app.get("/")
    @login_required
    @limit("1/hour", key=lambda request: current_user.id)
    async def export():
        await asyncio.sleep(0)
        return get_decision().request.path

    assert statuses(app, "/", "/", "/?as=a", "/?as=b", "/?as=a") == [401, 401, 200, 200, 429]
    throttle.limiter.clear()
    throttle.limiter.close()


@pytest.mark.parametrize(
    ("on_app", "on_blueprint", "worded_by"),
    [
        ([HTTPException, Exception], [HTTPException, Exception], None),
        ([Refused], [Exception], "app"),
        ([TooManyRequests], [Refused], "app"),
        ([429], [429], "blueprint"),
    ],
)
def test_which_handler_words_it(app, on_app, on_blueprint, worded_by):
    add(api := Blueprint("api", __name__), "/a", limit("1/hour"))
    for target, kinds, name in (app, on_app, "app"), (api, on_blueprint, "blueprint"):
        for kind in kinds:
            target.register_error_handler(kind, lambda error, name=name: ({"by": name}, error.code))
    app.register_blueprint(api)
    app.config["TRAP_HTTP_EXCEPTIONS"] = True
    Throttle(app)
    reply = [app.test_client().get("/a") for _ in range(2)][-1]
    assert (reply.status_code, reply.json.get("by")) == (429, worded_by)


def test_a_hook_may_charge_and_a_stream_may_settle(app):
    throttle = Throttle(app, limit="9/hour")
    tokens = Rule("10/hour", name="tokens", cost=5)
    app.before_request(lambda: charge(tokens) and None)

    @app.get("/")
    def stream():
        def chunks():
            yield "hello"
            throttle.limiter.settle(get_decision(), 8, rule="tokens")

        return Response(stream_with_context(chunks()))

    assert statuses(app, "/", "/", buffered=True) == [200, 429]
    assert throttle.limiter.peek("default", "127.0.0.1").remaining == 7


def test_an_exception_that_leaves_the_app_still_counts_as_500(app):
    Throttle(app)
    app.get("/")(limit("1/hour", count_if=lambda status: status != 500)(lambda: 1 / 0))
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            statuses(app, "/")


def test_with_the_plain_middleware_too_a_request_is_charged_once(app):
    app.wsgi_app = ThrottleMiddleware(app.wsgi_app, Throttle(app, limit="3/hour").limiter)
    add(app, "/a", limit("2/hour"))
    assert statuses(app, "/a", "/a", "/b", "/b") == [200, 200, 404, 429]


def test_several_workers_in_memory_draw_one_warning(app, caplog):
    Throttle(app, limit="9/hour")
    statuses(app, "/", "/", environ_overrides={"wsgi.multiprocess": True})
    assert caplog.text.count("each counts alone") == 1


def test_a_limit_between_two_routes_logs_one_warning(app, caplog):
    @app.get("/v2", endpoint="v2")
    @limit("1/hour")
    @app.get("/v1")
    def view():
        return "hello"

    Throttle(app)
    assert statuses(app, "/v2", "/v2", "/v1") == [200, 429, 200]
    assert caplog.text.count("served at /v1 without its limit") == 1


def test_keys_from_one_factory_are_different_limits(app):
    def by(name):
        return lambda request: request.args.get(name)

    @limit("1/hour", key=by("user"))
    @limit("1/hour", key=by("org"))
    class Page(MethodView):
        def get(self):
            return "page"

    app.add_url_rule("/", view_func=Page.as_view("page"))
    app.add_url_rule("/nameless", "nameless", partial(str, "hello"))
    Throttle(app)
    assert statuses(app, "/?user=1&org=1", "/?user=1&org=2", "/nameless") == [200, 429, 200]


def test_a_method_that_is_decorated_for_each_request(app):
    decorators = [limit("3/hour"), limit("2/hour")]

    class Resource(View):
        def dispatch_request(self):
            return decorators[1](decorators[0](self.get))()

        def get(self):
            return "hello"

    app.add_url_rule("/", view_func=Resource.as_view("resource"))
    Throttle(app)
    assert statuses(app, "/", "/", "/") == [200, 200, 429]


def test_a_hooks_limit_leaves_the_sites_check_until_after_all_hooks(app):
    app.before_request(limit("9/hour")(lambda: None))
    app.before_request(lambda: setattr(g, "user", request.args["as"]))
    Throttle(app, rules=Rule("1/hour", key=lambda _: g.user))
    assert statuses(app, "/?as=a", "/?as=b", "/?as=a") == [404, 404, 429]


def test_a_blueprints_limit_counts_what_its_hook_turns_away(app):
    add(api := Blueprint("api", __name__), "/a")
    api.before_request(lambda: None if request.args else ("Who?", 401))
    app.register_blueprint(limit("2/hour")(api))
    Throttle(app, per_view="1/hour")
    assert statuses(app, "/a", "/a", "/a", "/a?right") == [401, 401, 429, 429]


def test_a_param_that_a_preprocessor_takes_is_still_the_key(app):
    app.url_value_preprocessor(lambda endpoint, values: values.pop("tenant"))
    add(app, "/<tenant>", limit("1/hour", key=param("tenant")))
    Throttle(app)
    assert statuses(app, "/a", "/b", "/a") == [200, 200, 429]


def test_a_refusal_is_rendered_though_errors_are_trapped_or_an_extension_takes_them(app):
    app.config["TRAP_HTTP_EXCEPTIONS"] = True
    Throttle(app, limit="1/hour")
    app.handle_user_exception = lambda *_: ("Oops", 500)
    add(app, "/a")
    assert statuses(app, "/a", "/a") == [200, 429]


def test_an_error_handler_may_be_limited(app):
    app.errorhandler(404)(limit("1/hour")(lambda error: ("Gone", 404)))
    Throttle(app)
    assert statuses(app, "/", "/") == [404, 429]


def test_a_subclass_is_not_exempt_and_a_proxy_is_no_coroutine(app):
    @exempt
    class Health(MethodView):
        def get(self):
            return "ok"

    LoginManager(app).user_loader(lambda id: None)
    app.add_url_rule("/", view_func=type("Admin", (Health,), {}).as_view("admin"))
    Throttle(app, rules=Rule("1/hour", when=lambda _: current_user))
    assert statuses(app, "/", "/") == [200, 429]
