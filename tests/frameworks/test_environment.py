"""Options from environment variables, in every framework and middleware."""

import logging
import traceback
from contextlib import closing

import flask
import pytest

import throttle_asgi
import throttle_flask
import throttle_wsgi
from throttle_core import ConfigError, Limiter, MemoryStore, wrap
from throttle_outbound import Pacer

from ..support.processes import free_port
from ..support.sites import CLIENT, AsgiSite, WsgiSite
from . import apps


def wsgi_app(environ, start_response): ...


async def asgi_app(scope, receive, send): ...


@pytest.fixture
def export(monkeypatch):
    def set_variables(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"THROTTLE_{name.upper()}", value)

    return set_variables


def make(**options):
    return wrap(wsgi_app, limit="1/hour", **options).limiter


def check_all_five(export, tmp_path, open_one):
    url = f"sqlite:///{tmp_path}/limits.db"
    export(store=url, namespace="shop", trusted_proxies=CLIENT, forwarded_header="X-Real-IP")
    export(enabled="on")
    site = open_one()
    assert site.statuses(2, path="/", headers={"X-Real-IP": "203.0.113.1"}) == [200, 429]
    assert site.get(headers={"X-Real-IP": "203.0.113.2"}).status == 200
    with closing(Limiter(limit="1/hour", store=url, namespace="shop")) as other:
        assert not other.peek("default", "203.0.113.2", now=site.limiter.clock())
    assert list(site.limiter.sources.values()).count("the environment") == 5
    site.limiter.close()


def test_a_framework_reads_the_variables(make_app, export, tmp_path):
    app = make_app(limit="1/hour")
    app.add("/")
    check_all_five(export, tmp_path, lambda: app)


@pytest.mark.parametrize("kind", [WsgiSite, AsgiSite])
def test_a_middleware_reads_the_variables(kind, export, tmp_path, clock):
    site = []
    check_all_five(
        export, tmp_path, lambda: site.append(kind(limit="1/hour", clock=clock)) or site[0]
    )
    site[0].close()


def test_switching_off_is_logged(make_app, export, caplog):
    export(enabled="False")
    app = make_app(limit="1/hour")
    app.add("/", app.limit("1/hour"))
    assert app.statuses(2) == [200, 200]
    (record,) = [each for each in caplog.records if "THROTTLE_ENABLED" in each.message]
    assert record.levelno == logging.WARNING


def test_an_option_wins_and_its_variable_is_not_even_read(make_app, export, caplog):
    export(enabled="off", store="nonsense", namespace="shop")
    app = make_app(limit="1/hour", enabled=True, store="memory://")
    app.add("/")
    assert app.statuses(2) == [200, 429]
    assert app.limiter.options["namespace"] == "shop"
    assert "THROTTLE_ENABLED" not in caplog.text


@pytest.mark.parametrize("app", [wsgi_app, asgi_app])
def test_wrap_reads_the_variables(app, export):
    export(namespace="shop", store="memory://")
    options = wrap(app, limit="1/hour", store=None).limiter.options
    assert (options["namespace"], options["store"]) == ("shop", "memory://")


def test_what_you_make_yourself_reads_none(export):
    export(enabled="off", store="nonsense", namespace="{}")
    limiter = Limiter(limit="1/hour")
    throttle_flask.Throttle(flask.Flask("shop"), limiter)
    throttle_wsgi.ThrottleMiddleware(wsgi_app, limiter)
    throttle_asgi.ThrottleMiddleware(asgi_app, limiter)
    assert limiter.enabled
    assert limiter.sources == {"limit": "the code"}
    assert Pacer("1/hour", name="vendor", store="memory://").limiter.enabled


@pytest.mark.parametrize("text", ["", "  ", "\r\n", '""', "' '", ","])
def test_an_empty_value_is_unset(export, text):
    export(store=text, enabled=text, namespace=text, trusted_proxies=text, forwarded_header=text)
    assert make().options == Limiter(limit="1/hour").options


@pytest.mark.parametrize("text", ["False", "0", "off", " NO\r", '"false"', "n"])
def test_ways_to_write_off(export, text):
    export(enabled=text)
    assert make().enabled is False


@pytest.mark.parametrize("text", ["True", "1", "ON", "yes\n", "'true'"])
def test_ways_to_write_on(export, text):
    export(enabled=text)
    assert make().enabled is True


@pytest.mark.parametrize(
    ("text", "trusted"),
    [
        ("10.0.0.0/8,203.0.113.9", ("10.0.0.0/8", "203.0.113.9")),
        ('"10.0.0.0/8 ,  UNIX,"\n', ("10.0.0.0/8", "unix")),
        ("10.0.0.0/8\n::1", ("10.0.0.0/8", "::1")),
        (" 2 ", 2),
        ("0", 0),
    ],
)
def test_ways_to_write_proxies(export, text, trusted):
    export(trusted_proxies=text)
    assert make().proxies.trusted == trusted


@pytest.mark.parametrize(
    ("name", "text", "fix"),
    [
        ("enabled", "maybe", "use true or false"),
        ("store", "localhost:6379", "has no scheme"),
        ("namespace", "my shop", "no space"),
        ("trusted_proxies", "10.0.0.0/33", "CIDRs"),
        ("trusted_proxies", "99", "use 0 to 32"),
        ("forwarded_header", "HTTP_X_REAL_IP", "X-Real-Ip"),
    ],
)
def test_a_bad_value_names_its_variable(export, name, text, fix):
    export(**{"store": "memory://", "namespace": "shop", name: text})
    with pytest.raises(ConfigError, match=f"^the variable THROTTLE_{name.upper()}.*{fix}"):
        make()


def test_a_mistake_in_the_code_is_not_blamed_on_a_variable(export):
    export(store="memory://", namespace="shop")
    with pytest.raises(ConfigError, match=r"^ipv6_prefix=0"):
        make(ipv6_prefix=0)


PASSWORD = "hunter2"


@pytest.mark.parametrize("name", ["store", "enabled", "trusted_proxies", "forwarded_header"])
@pytest.mark.parametrize(
    "url",
    [
        "reddis://ann:{}@localhost",
        "redis://ann:{}@localhost:port",
        "redis://ann:{}/x@localhost",
        "redis://ann:{}@localhost?timeout=soon",
        "postgresql://ann:{}@localhost/app?colour=red",
        "postgresql://localhost/app?password={}&throttle_timeout=soon",
    ],
)
def test_no_error_shows_a_password(export, caplog, name, url):
    export(**{name: url.format(PASSWORD)})
    with pytest.raises(ConfigError, match=f"THROTTLE_{name.upper()}") as caught:
        make()
    assert PASSWORD not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_a_url_with_no_scheme_is_not_repeated(export):
    export(store=f"ann:{PASSWORD}@localhost")
    with pytest.raises(ConfigError, match="THROTTLE_STORE") as caught:
        make()
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


def test_an_outage_shows_no_password(export, caplog):
    export(store=f"redis://ann:{PASSWORD}@127.0.0.1:{free_port()}")
    limiter = make()
    assert limiter.hit("default", CLIENT).degraded
    assert caplog.text
    assert PASSWORD not in caplog.text + repr(limiter.options)


def test_app_config_wins(export):
    export(namespace="shell", store="memory://")
    app = flask.Flask("shop")
    app.config.update(THROTTLE_NAMESPACE="config", THROTTLE_STORE=None)
    limiter = throttle_flask.Throttle(app, enabled=True).limiter
    assert limiter.options["namespace"] == "config"
    assert limiter.sources == {
        "enabled": "the code",
        "namespace": "app.config",
        "store": "the environment",
    }


def test_enabled_can_be_read_and_set_before_init_app(export):
    export(enabled="off")
    throttle = throttle_flask.Throttle(limit="1/hour")
    assert not throttle.enabled
    throttle.enabled = True
    throttle.init_app(flask.Flask("shop"))
    assert throttle.limiter.enabled


def test_the_variable_may_name_djangos_database(open_app, export):
    export(store="django-db://default")
    assert type(open_app(apps.Django).limiter.store).__name__ == "ProjectStore"
    export(store="django-db://other")
    with pytest.raises(ConfigError, match=r"variable THROTTLE_STORE.*DATABASES has no 'other'"):
        open_app(apps.Django).get()


def test_djangos_settings_win(open_app, export):
    export(store="memory://", trusted_proxies="5")
    app = open_app(apps.Django, store="django-cache://default")
    app.settings["REST_FRAMEWORK"] = {"NUM_PROXIES": 1}
    assert not isinstance(app.limiter.store, MemoryStore)
    assert app.limiter.proxies.trusted == 1
    assert app.limiter.sources["store"] == "the THROTTLE setting"
    assert app.limiter.sources["trusted_proxies"] == "NUM_PROXIES"
