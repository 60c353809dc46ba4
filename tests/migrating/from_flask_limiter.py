"""Flask-Limiter, and what changes for everyone."""

import flask
import limits
import pytest
from flask_limiter import Limiter, RateLimitExceeded
from flask_limiter.util import get_remote_address

from throttle_core import ConfigError, header
from throttle_core.testing import isolated
from throttle_flask import Refused, Throttle, exempt, get_decision, limit

from .clients import ANN, BOB, ONE_PASSES, PROXY, THREE_PASS, TWO_PASS, Client

pytestmark = pytest.mark.filterwarnings("ignore:Using the in-memory storage")


class Site(Client):
    def __init__(self, config):
        self.app = flask.Flask(__name__)
        self.app.config.update(config or {})

    def add(self, path, *decorators, run=lambda: "ok", to=None):
        def view():
            return run()

        view.__name__ = view.__qualname__ = path.strip("/")
        for decorator in reversed(decorators):
            view = decorator(view)
        (to or self.app).route(path, methods=["GET", "POST"])(view)
        return self

    def send(self, path, method, address, headers, data):
        environ = {"REMOTE_ADDR": address}
        client = self.app.test_client()
        return client.open(path, method=method, headers=headers, environ_base=environ)


class Old(Site):
    def __init__(self, config=None, key_func=get_remote_address, **options):
        super().__init__(config)
        self.limiter = Limiter(key_func, app=self.app, **options)
        self.limit = self.limiter.limit


@pytest.fixture
def new_site(clock):
    made = []

    def make(config=None, **options):
        site = Site(config)
        site.limiter = Throttle(site.app, clock=clock, **options).limiter
        made.append(site)
        return site

    yield make
    for site in made:
        site.limiter.close()


def test_the_example(new_site):
    old, new = Old(default_limits=["200/day"]), new_site(per_view="200/day")
    old.add("/a", old.limit("5/minute")).add("/b")
    new.add("/a", limit("5/minute")).add("/b")
    for site in old, new:
        assert site.statuses(*["/a"] * 6) == [200] * 5 + [429]
        assert site.statuses(*["/b"] * 201) == [200] * 200 + [429]


def test_application_limits(new_site):
    for site in Old(application_limits=["2/minute"]), new_site(limit="2/minute"):
        assert site.add("/a").add("/b").statuses("/a", "/b", "/a") == TWO_PASS


def test_default_limits(new_site):
    for site in Old(default_limits=["1/minute"]), new_site(per_view="1/minute"):
        assert site.add("/a").add("/b").statuses("/a", "/b", "/a") == TWO_PASS


def test_shared_limit(new_site):
    old, new = Old(), new_site()
    for path in "/a", "/b":
        old.add(path, old.limiter.shared_limit("2/minute", scope="both"))
        new.add(path, limit("2/minute", name="both"))
    assert old.statuses("/a", "/b", "/a") == new.statuses("/a", "/b", "/a") == TWO_PASS


def read_key():
    return flask.request.headers.get("Key")


def test_key_func_and_an_empty_key(new_site):
    old, new = Old(), new_site()
    old.add("/a", old.limit("1/minute", key_func=read_key))
    new.add("/a", limit("1/minute", key=lambda request: read_key()))
    assert old.statuses_by("Key", *"xyx") == new.statuses_by("Key", *"xyx") == TWO_PASS
    assert (old.statuses(), new.statuses()) == (THREE_PASS, ONE_PASSES)
    with pytest.raises(ConfigError, match="request"):
        limit("1/minute", key=read_key)


def test_the_limiters_key_func(new_site):
    old, new = Old(key_func=read_key), new_site(key=header("Key"))
    old.add("/a", old.limit("1/minute"))
    new.add("/a", limit("1/minute"))
    assert old.statuses_by("Key", *"xyx") == new.statuses_by("Key", *"xyx") == TWO_PASS


def test_exempt(new_site):
    old = Old(default_limits=["1/minute"], application_limits=["1/minute"])
    new = new_site(per_view="1/minute", limit="1/minute")
    assert old.add("/a", old.limiter.exempt).statuses() == THREE_PASS
    assert new.add("/a", exempt).statuses() == THREE_PASS


def test_request_filter(new_site):
    old, new = Old(), new_site(safelist=lambda request: read_key() == "staff")
    old.limiter.request_filter(lambda: read_key() == "staff")
    for site in old.add("/a", old.limit("1/minute")), new.add("/a", limit("1/minute")):
        assert site.statuses_by("Key", "x", "staff", "x") == TWO_PASS


def test_exempt_when_leaves_a_request_to_per_view(new_site):
    old, new = Old(default_limits=["2/minute"]), new_site(per_view="2/minute")
    old.add("/a", old.limit("1/minute", exempt_when=lambda: read_key() == "staff"))
    new.add("/a", limit("1/minute", when=lambda request: read_key() != "staff"))
    assert old.statuses() == new.statuses() == ONE_PASSES
    staff = {"Key": "staff"}
    assert (old.statuses(headers=staff), new.statuses(headers=staff)) == (THREE_PASS, TWO_PASS)


def test_deduct_when(new_site):
    def log_in():
        return "", 200 if read_key() == "right" else 401

    old, new = Old(), new_site()
    old.add("/a", old.limit("2/minute", deduct_when=lambda r: r.status_code == 401), run=log_in)
    new.add("/a", limit("2/minute", count_if=lambda status: status == 401), run=log_in)
    for site in old, new:
        guesses = "right", "x", "right", "y", "right"
        assert site.statuses_by("Key", *guesses) == [200, 401, 200, 401, 429]


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"key_func": lambda: "x"}, {"key": lambda request: "x"}),
        ({"deduct_when": lambda response: True}, {"count_if": lambda status: True}),
    ],
)
def test_some_limits_add_to_per_view(new_site, theirs, ours):
    old, new = Old(default_limits=["1/minute"]), new_site(per_view="1/minute")
    assert old.add("/a", old.limit("2/minute", **theirs)).statuses() == TWO_PASS
    assert new.add("/a", limit("2/minute", **ours)).statuses() == ONE_PASSES


def test_per_method(new_site):
    old, new = Old(), new_site()
    old.add("/a", old.limit("1/minute", per_method=True))
    new.add("/a", limit("1/minute", methods="GET"), limit("1/minute", methods="POST"))
    for site in old, new:
        assert site.statuses() == site.statuses(method="POST") == ONE_PASSES


def test_override_defaults(new_site):
    old, new = Old(default_limits=["1/minute"]), new_site(per_view="1/minute")
    old.add("/a", old.limit("2/minute", override_defaults=False)).add("/b", old.limit("2/minute"))
    new.add("/a", limit("2/minute", keep_per_view=True)).add("/b", limit("2/minute"))
    for site in old, new:
        assert (site.statuses(), site.statuses(*["/b"] * 3)) == (ONE_PASSES, TWO_PASS)


def test_a_views_limit_adds_to_its_blueprints(new_site):
    old, new = Old(), new_site()
    for site, make_limit in (old, old.limit), (new, limit):
        blueprint = flask.Blueprint("api", __name__)
        make_limit("1/minute")(blueprint)
        site.add("/a", make_limit("2/minute"), to=blueprint).app.register_blueprint(blueprint)
    assert (old.statuses(), new.statuses()) == (TWO_PASS, ONE_PASSES)


def test_an_exempt_blueprint_frees_its_nested_ones(new_site):
    old, new = Old(default_limits=["1/minute"]), new_site(per_view="1/minute")
    for site, free in (old, old.limiter.exempt), (new, exempt):
        outer, inner = flask.Blueprint("outer", __name__), flask.Blueprint("inner", __name__)
        site.add("/a", to=inner)
        outer.register_blueprint(inner)
        free(outer)
        site.app.register_blueprint(outer)
    assert (old.statuses(), new.statuses()) == (ONE_PASSES, THREE_PASS)


@pytest.mark.parametrize(
    ("strategy", "algorithm", "expected"),
    [
        (None, "fixed-window", TWO_PASS),
        ("moving-window", None, ONE_PASSES),
        ("fixed-window", "fixed-window", TWO_PASS),
        ("moving-window", "moving-window", ONE_PASSES),
        ("sliding-window-counter", "sliding-window-counter", ONE_PASSES),
    ],
)
def test_strategy(new_site, clock, strategy, algorithm, expected):
    old, new = Old(strategy=strategy), new_site(algorithm=algorithm)
    sites = old.add("/a", old.limit("2/minute")), new.add("/a", limit("2/minute"))
    for wait in 50, 11:
        assert [site().status_code for site in sites] == [200, 200]
        clock.advance(wait)
    assert old.statuses() == new.statuses() == expected


def test_storage_uri_and_key_prefix_but_no_old_counts(new_site, redis_url):
    olds = [Old(storage_uri=redis_url, key_prefix=n, default_limits=["1/hour"]) for n in "xyx"]
    assert [site.add("/a")().status_code for site in olds] == TWO_PASS
    news = [new_site(store=f"{redis_url}?timeout=10", namespace=n, per_view="1/h") for n in "xyx"]
    assert [site.add("/a")().status_code for site in news] == TWO_PASS


@pytest.mark.parametrize(
    ("theirs", "policy", "expected"),
    [("swallow_errors", "allow", THREE_PASS), ("in_memory_fallback_enabled", "local", TWO_PASS)],
)
def test_a_store_that_is_down(new_site, dead_redis_url, theirs, policy, expected):
    old = Old(storage_uri=dead_redis_url, default_limits=["2/minute"], **{theirs: True})
    new = new_site(store=dead_redis_url, per_view="2/minute", on_store_error=policy)
    assert old.add("/a").statuses() == new.add("/a").statuses() == expected


def test_a_plain_rate_fails_open_by_default(new_site, dead_redis_url):
    old = Old(storage_uri=dead_redis_url, default_limits=["2/minute"]).add("/a")
    new = new_site(store=dead_redis_url, per_view="2/minute").add("/a")
    assert (old.statuses(), new.statuses()) == ([500] * 3, THREE_PASS)


def test_error_message(new_site):
    old, new = Old(), new_site()
    old.add("/a", old.limit("1/minute", error_message="Slow down"))()
    new.add("/a", limit("1/minute", message="Slow down"))()
    assert "Slow down" in old().text
    assert new().json["detail"] == "Slow down"


def test_the_exception(new_site):
    old, new = Old(default_limits=["1/minute"]), new_site(per_view="1/minute")
    for site, exception in (old, RateLimitExceeded), (new, Refused):
        site.app.register_error_handler(exception, lambda error: ("", 418))
        assert site.add("/a").statuses() == [200, 418, 418]


def test_a_catch_all_handler_sees_no_refusal(new_site):
    old, new = Old(default_limits=["1/minute"]), new_site(per_view="1/minute")
    for site in old, new:
        site.add("/a").app.register_error_handler(Exception, lambda error: ("", 418))
    assert (old.statuses(), new.statuses()) == ([200, 418, 418], ONE_PASSES)


def test_on_breach_that_responds(new_site):
    old, new = Old(on_breach=lambda breached: flask.make_response("Later", 429)), new_site()
    new.app.register_error_handler(Refused, lambda error: flask.make_response("Later", 429))
    for site in old.add("/a", old.limit("1/minute")), new.add("/a", limit("1/minute")):
        assert [site().text, site().text, site().status_code] == ["ok", "Later", 429]


def test_on_breach_that_watches(new_site):
    breaches, decisions = [], []
    old, new = Old(on_breach=breaches.append), new_site(on_decision=decisions.append)
    for site in old.add("/a", old.limit("2/minute")), new.add("/a", limit("2/minute")):
        assert site.statuses() == TWO_PASS
    assert len(breaches) == len([each for each in decisions if not each.allowed]) == 1
    assert len(decisions) > 1


def test_meta_limits_count_refusals_and_a_ban_starts_at_the_first(new_site, clock):
    old, new = Old(meta_limits=["2/hour"]), new_site()
    old.add("/a", old.limit("1/minute"))
    new.add("/a", limit("1/minute", ban="1h"))
    rounds = []
    for _ in range(3):
        rounds.append([site.statuses("/a", "/a") for site in (old, new)])
        clock.advance(61)
    limited, banned = [200, 429], [429, 429]
    assert rounds == [[limited, limited], [limited, banned], [banned, banned]]


def test_current_limit(new_site, clock):
    def theirs():
        current, every = old.limiter.current_limit, old.limiter.current_limits
        return [current.remaining, current.reset_at, sorted(each.remaining for each in every)]

    def ours():
        decision = get_decision()
        every = decision.all_quotas
        return [decision.remaining, decision.reset, sorted(each.remaining for each in every)]

    old, new = Old(application_limits=["9/hour"]), new_site(limit="9/hour")
    assert new.add("/a", limit("5/minute"), run=ours)().json == [4, 60, [4, 8]]
    assert old.add("/a", old.limit("5/minute"), run=theirs)().json == [4, clock() + 61, [4]]


@pytest.mark.parametrize(
    ("theirs", "ours", "expected"),
    [
        ("RATELIMIT_DEFAULT", "THROTTLE_PER_VIEW", TWO_PASS),
        ("RATELIMIT_APPLICATION", "THROTTLE_LIMIT", ONE_PASSES),
    ],
)
def test_limits_in_the_config(new_site, caplog, theirs, ours, expected):
    for site in Old({theirs: "1/minute"}), new_site({ours: "1/minute"}):
        assert site.add("/a").add("/b").statuses("/a", "/b", "/a") == expected
    assert new_site({theirs: "1/minute"}).add("/a").statuses() == THREE_PASS
    assert "RATELIMIT_*" in caplog.text


def test_the_store_in_the_config(new_site, redis_url):
    olds = [Old({"RATELIMIT_STORAGE_URI": redis_url}, default_limits=["2/hour"]) for _ in "abc"]
    config = {"THROTTLE_STORE": f"{redis_url}?timeout=10"}
    for sites in olds, [new_site(config, per_view="2/hour") for _ in "abc"]:
        assert [site.add("/a")().status_code for site in sites] == TWO_PASS


def test_the_switch_in_the_config(new_site):
    old = Old({"RATELIMIT_ENABLED": False}, default_limits=["1/minute"])
    for site in old, new_site({"THROTTLE_ENABLED": False}, per_view="1/minute"):
        assert site.add("/a").statuses() == THREE_PASS


def test_the_config_overrides_arguments(new_site):
    old = Old({"RATELIMIT_DEFAULT": "1/minute"}, default_limits=["2/minute"]).add("/a")
    new = new_site({"THROTTLE_PER_VIEW": "1/minute"}, per_view="2/minute").add("/a")
    assert (old.statuses(), new.statuses()) == (TWO_PASS, ONE_PASSES)


def test_headers(new_site):
    def read(site):
        return {name: value for name, value in site.add("/a")().headers if "RateLimit" in name}

    assert read(Old(default_limits=["2/minute"])) == {}
    assert read(new_site(per_view="2/minute"))["RateLimit-Remaining"] == "1"
    old = read(Old(default_limits=["2/minute"], headers_enabled=True))
    new = read(new_site(per_view="2/minute", headers="x-ratelimit"))
    assert int(old.pop("X-RateLimit-Reset")) - int(new.pop("X-RateLimit-Reset")) in (0, 1)
    assert old == new == {"X-RateLimit-Limit": "2", "X-RateLimit-Remaining": "1"}


def test_a_private_proxy_is_trusted(new_site):
    sites = Old(default_limits=["1/minute"]).add("/a"), new_site(per_view="1/minute").add("/a")
    seen = [site.statuses_by("X-Forwarded-For", ANN, BOB, ANN, address=PROXY) for site in sites]
    assert seen == [ONE_PASSES, TWO_PASS]


def test_a_limit_of_zero(new_site):
    old = Old()
    assert old.add("/a", old.limit("0/minute"))().status_code == 429
    assert new_site().add("/a", limit(lambda request: "0/minute"))().status_code == 429
    with pytest.raises(ConfigError):
        limit("0/minute")


def test_a_year(new_site, clock):
    old, new = Old(), new_site()
    sites = old.add("/a", old.limit("1/year")), new.add("/a", limit("1/year"))
    assert [site().status_code for site in sites] == [200, 200]
    clock.advance(361 * 24 * 3600)
    assert [site().status_code for site in sites] == [200, 429]


@pytest.mark.parametrize("scheme", ["memcached", "mongodb"])
def test_the_stores_that_throttle_lacks(new_site, scheme):
    assert scheme in limits.storage.SCHEMES
    with pytest.raises(ConfigError):
        new_site(store=f"{scheme}://127.0.0.1")


def test_reset_in_tests(new_site):
    old, new = Old(default_limits=["2/minute"]).add("/a"), new_site(per_view="2/minute").add("/a")
    assert old.statuses() == new.statuses() == TWO_PASS
    old.limiter.reset()
    with isolated(new.limiter):
        assert old.statuses() == new.statuses() == TWO_PASS
