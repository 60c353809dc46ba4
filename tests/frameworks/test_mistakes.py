"""No mistake leaves a view silently unlimited, in any of the frameworks."""

import pytest
from fastapi import Depends

import throttle_django
import throttle_fastapi
import throttle_flask
import throttle_starlette
from throttle_core import ConfigError, Limiter, Rule, param


@pytest.mark.parametrize(
    "package", [throttle_flask, throttle_starlette, throttle_fastapi, throttle_django]
)
@pytest.mark.parametrize(
    ("arguments", "options", "fix"),
    [
        ((), {}, "needs a rate"),
        ((None,), {}, "needs a rate"),
        (("5/fortnight",), {}, "cannot read"),
        ((lambda request: "1/s", "5/fortnight"), {}, "cannot read"),
        ((5,), {}, "add period=60"),
        (("5/minute",), {"path": "/a"}, "takes no path"),
        ((Rule("5/minute", path="/a"),), {}, "takes no path"),
        ((Rule("5/minute"),), {"cost": 2}, "move cost into Rule"),
        (("5/minute",), {"method": "POST"}, "did you mean 'methods'"),
        (("5/minute",), {"key": "ip"}, "use a function"),
        (("5/minute",), {"key": lambda: 1}, r"must take \(request\)"),
        (("5/minute",), {"when": Depends(print)}, "use a function"),
    ],
)
def test_a_bad_limit_is_an_error_where_it_is_written(package, arguments, options, fix):
    with pytest.raises(ConfigError, match=fix):
        package.limit(*arguments, **options)


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"limt": "5/minute"}, "did you mean 'limit'"),
        ({"perview": "5/minute"}, "did you mean 'per_view'"),
        ({"per_view": "5/fortnight"}, "cannot read"),
        ({"limiter": Limiter(), "limit": "5/minute"}, "not both"),
        ({"store": "cache:6379"}, "has no scheme"),
    ],
)
def test_a_bad_option_is_an_error_at_set_up(make_app, options, fix):
    with pytest.raises(ConfigError, match=fix):
        make_app(**options).served  # noqa: B018


@pytest.mark.parametrize("uses", ["limit", "charge"])
def test_a_limit_with_no_set_up(make_app, uses):
    app = make_app()
    app.is_set_up = False
    limits = [app.limit("1/hour")] if uses == "limit" else []
    app.add("/", *limits, run=lambda call: call.charge(Rule("1/hour", name="a")))
    message = app.mistake()
    assert "call Throttle(app)" in message or "add it to MIDDLEWARE" in message


def test_views_from_one_factory_must_be_named(make_app):
    app = make_app()
    for path in ("/", "/b"):

        @app.route(path)
        @app.limit("1/hour")
        @app.view
        def generated(call):
            pass

    assert "generated' and share a counter: give each a name=" in app.mistake()
    assert app.mistake("/b")


def test_a_views_limit_must_not_be_named_like_a_site_rule(make_app):
    app = make_app(limit="5/minute")
    app.add("/")
    app.add("/other", app.limit("1/hour", name="default"))
    assert "like one of the site's rules" in app.mistake()


@pytest.mark.parametrize(
    "rates", [("1/hour", "2 per 60 minutes; 9/day"), ("1 at once", "2 at once")]
)
@pytest.mark.parametrize("is_one_view", [False, True])
def test_limits_of_one_name_and_period_must_allow_the_same(make_app, rates, is_one_view):
    app = make_app()
    first, second = app.limit(rates[0], name="a"), app.limit(Rule(rates[1], name="a"))
    app.add("/", first, *[second] * is_one_view)
    app.add("/b", second)
    assert "give them one rate, or each its own name=" in app.mistake()


def test_a_param_that_no_url_has(make_app):
    app = make_app()
    app.add("/")
    app.add("/u/{id}", app.limit("1/hour", key=param("idd")))
    assert "did you mean 'id'" in app.mistake()


def test_a_rate_that_the_limiters_algorithm_cannot_count(make_app):
    app = make_app(algorithm="calendar")
    app.add("/")
    app.add("/other", app.limit("1 per 90 seconds"))
    assert "rule 'shop.other': the calendar" in app.mistake()


def test_a_callback_that_raises_does_not_open_the_gate(make_app):
    app = make_app()
    app.add("/", app.limit("1/hour", key=lambda request: request.no_such_thing))
    assert (app.statuses(2), app.reached) == ([500, 500], [])


@pytest.mark.parametrize(
    ("path", "nearest"),
    [
        ("/login", "/api/v1/login"),
        ("POST /api/v1/logn", "/api/v1/login"),
        ("/items/{id}", "/api/items/"),
        ("/v1/*", "/api/v1/login"),
        ("/api/v1/login/", None),
        ("/api/*", None),
        ("/api/items/7", None),
        ("/{any}/v1/login", None),
    ],
)
def test_a_path_that_fits_no_route_draws_one_warning(make_app, caplog, path, nearest):
    app = make_app(rules=Rule("5/minute", path=path))
    for route in ("/", "/api/v1/login", "/api/items/{id}"):
        app.add(route)
    app.statuses(2)
    warnings = [record.message for record in caplog.records if record.name == "throttle"]
    assert [f"The nearest is '{nearest}" in text for text in warnings] == [True] * bool(nearest)
