"""`throttle rules` says where the options came from."""

import pytest

from ..support.processes import free_port

FLASK = """
    import flask, throttle_flask
    app = flask.Flask("shop")
    app.config["THROTTLE_NAMESPACE"] = "shop"
    throttle_flask.Throttle(app, limit="5/minute", trusted_proxies=1)
"""


def test_each_source_is_named(throttle, app, monkeypatch):
    monkeypatch.setenv("THROTTLE_STORE", "memory://")
    monkeypatch.setenv("THROTTLE_ENABLED", "off")
    monkeypatch.setenv("THROTTLE_NAMESPACE", "other")
    monkeypatch.setenv("THROTTLE_LIMIT", "1/hour")
    monkeypatch.setenv("THROTTLE_FORWARDED_HEADER", "")
    rows = throttle("rules", f"{app(FLASK)}:app").rows
    assert [row for row in rows if row.startswith(("From", "The variable"))] == [
        "From the environment: THROTTLE_STORE, THROTTLE_ENABLED",
        "From app.config: namespace",
        "From the code: trusted_proxies",
        "From the defaults: forwarded_header",
        "The variable THROTTLE_LIMIT is set, but throttle does not take limit from the "
        "environment.",
        "The variable THROTTLE_NAMESPACE is set, but namespace comes from app.config.",
    ]


def test_a_limiter_of_your_own_is_said_to_read_no_variable(throttle, app, monkeypatch):
    monkeypatch.setenv("THROTTLE_ENABLED", "off")
    module = app('limiter = Limiter(limit="5/minute", store="memory://")')
    assert "THROTTLE_ENABLED is set, but a Limiter" in throttle("rules", f"{module}:limiter").out


@pytest.mark.parametrize(
    "url",
    [
        "redis://ann:hunter2@127.0.0.1:{}",
        "redis://:hunter2 x@127.0.0.1:{}",
        "redis://hunter2@127.0.0.1:{}",
        "redis://127.0.0.1:{}?password=hunter2",
        "postgresql://ann:hunter2 x@127.0.0.1:{}/app",
        "postgresql://127.0.0.1:{}/app?password=x hunter2",
        "reddis://ann:hunter2@127.0.0.1:{}",
        "postgresql://ann:x@hunter2@127.0.0.1:{}/app",
    ],
)
def test_the_password_is_never_shown(throttle, app, monkeypatch, caplog, url):
    monkeypatch.setenv("THROTTLE_STORE", url.format(free_port()))
    result = throttle("rules", f"{app(FLASK)}:app")
    assert result.code != 0
    assert "hunter2" not in result.out + result.err + caplog.text
