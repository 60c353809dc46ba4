"""throttle rules, explain, status and reset."""

import importlib

import pytest

from throttle_core import Limiter, RequestInfo, Rule

from ..support.processes import free_port
from ..support.redis_servers import RedisServer

SITE = """
    EMAIL = Rule("3 per 30 minutes", name="email")
    limiter = Limiter(
        limit="100/minute",
        rules=[Rule("1/minute", path="POST /u/{{id:int}}", ban="1h")],
        store={store!r},
        clock=lambda: 0,
    )
"""
RULE, CLIENT = "POST /u/{id:int}", "198.51.100.7"


@pytest.fixture
def site(app):
    def load(store="sqlite:///live.db"):
        module = app(SITE.format(store=store))
        return f"{module}:limiter", importlib.import_module(module)

    return load


def test_rules(throttle, site):
    result = throttle("rules", site()[0])
    assert result.code == 0
    assert {"Store: sqlite:///live.db (answers)", "default 100/minute the rest address"} < set(
        result.rows
    )
    for text in ("10.0.0.0/8", "X-Forwarded-For", "throttle-redis 0.", "ban 3600 s"):
        assert text in result.out


@pytest.mark.parametrize(
    "command",
    [["rules"], ["explain", "GET", "/"], ["status", "default", "a"], ["reset", "default", "a"]],
)
def test_a_store_that_does_not_answer_exits_1_and_hides_its_password(throttle, site, command):
    name, _ = site(f"redis://:hunter2@127.0.0.1:{free_port()}")
    result = throttle(command[0], name, *command[1:])
    assert (result.code, "Redis at 127.0.0.1" in result.complaint) == (1, True)
    assert "hunter2" not in result.out + result.err


@pytest.mark.parametrize(
    ("source", "attribute"),
    [
        ("app = flask.Flask('a'); app.wsgi_app = wrap(app.wsgi_app, limit='7/day')", "app"),
        (
            "def make(n, per): return wrap(fastapi.FastAPI(), limit=f'{n}/{per}')",
            "make(7, per='day')",
        ),
        ("app = fastapi.FastAPI(); app.add_middleware(Asgi, limit='7/day')", "app"),
        ("app = fastapi.FastAPI(); app.add_middleware(Asgi, Limiter(limit='7/day'))", "app"),
        (
            "app = fastapi.FastAPI(); app.add_middleware(Asgi, limiter=Limiter(limit='7/day'))",
            "app",
        ),
    ],
)
def test_the_limiter_is_found_inside_an_app(throttle, app, source, attribute):
    module = app(
        "import fastapi, flask\nfrom throttle_core import wrap\n"
        f"from throttle_asgi import ThrottleMiddleware as Asgi\n{source}"
    )
    assert "7/day" in throttle("rules", f"{module}:{attribute}").out


def test_explain_names_the_client_and_rules_and_spends_nothing(throttle, site):
    name, live = site()
    live.limiter.hit("default", CLIENT, cost=40)
    for _ in range(2):
        rows = throttle("explain", name, "get", "/u/1?a", "-H", f"x-forwarded-for:{CLIENT}").rows
        assert rows[:2] == [
            f"Client: {CLIENT}, behind the proxy 127.0.0.1",
            "A request would pass (ok).",
        ]
        assert rows[-1] == f"default {CLIENT} 100/minute 60 60 s"


def test_status_shows_a_ban_and_reset_lifts_it(throttle, site):
    name, live = site()
    for _ in range(2):
        live.limiter.hit(RULE, CLIENT)
    assert "refused (banned)" in (banned := throttle("status", name, RULE, CLIENT).out)
    assert "3,600 s more" in banned
    assert throttle("reset", name, RULE, CLIENT).code == 0
    assert "would pass" in throttle("explain", name, "POST", "/u/1", "--ip", CLIENT).out


def test_a_rule_by_reference_and_a_key_that_is_an_address(throttle, site):
    name, live = site()
    live.limiter.hit(live.EMAIL, "user@example.com")
    live.limiter.hit(live.EMAIL, RequestInfo(remote_addr=CLIENT), cost=2)
    status = ["status", name, "site_under_test:EMAIL"]
    assert throttle(*status, "user@example.com").rows[-1].endswith("3 per 30 minutes 2 1,800 s")
    assert throttle(*status, CLIENT, "--address").rows[-1].endswith("3 per 30 minutes 1 1,800 s")


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (["status", "default", "a"], "out of reach"),
        (["reset", "default", "a"], "out of reach"),
        (["status", "nope", "a"], "no rule is named 'nope': use 'POST /u/{id:int}', 'default'"),
        (["status", "os:sep", "a"], "is a str, not a Rule"),
        (["explain", "/a", "GET"], "give the method before the path"),
        (["explain", "GET", "/", "-H", "oops"], 'write "Name: value"'),
    ],
)
def test_a_mistake_is_one_line(throttle, site, command, said):
    assert said in throttle(command[0], site("memory://")[0], *command[1:]).complaint


def test_a_store_that_reads_but_cannot_count_does_not_pass(throttle, site):
    with RedisServer() as server:
        name, _ = site(server.url)
        assert (throttle("rules", name).code, server.admin.keys()) == (0, [])
        server.admin.config_set("maxmemory", 1)
        assert "out of memory" in throttle("rules", name).complaint


def test_a_reset_that_found_nothing_says_so(throttle, site):
    name, live = site()
    live.limiter.hit(live.EMAIL, RequestInfo(remote_addr=CLIENT))
    last = throttle("reset", name, "site_under_test:EMAIL", CLIENT).rows[-1]
    assert last == "Nothing is counted for this key. If it is an address, add --address."


def test_a_callback_that_raises_is_located(throttle, app):
    module = app("limiter = Limiter(limit='1/s', key=lambda request: request.raw['user'])")
    complaint = throttle("explain", f"{module}:limiter", "GET", "/").complaint
    assert complaint == "throttle: <lambda> at site_under_test.py:2 raised KeyError: 'user'"


def test_a_tuple_key_is_several_words_and_a_computed_limit_can_be_reset(throttle, app):
    module = app("""
        PAIR = Rule("1/day", name="pair", timezone="Asia/Tokyo", key=lambda r: (r.address, "a b"))
        PLAN = Rule(lambda r: "1/hour", name="plan", burst=2, key=lambda r: "ann")
        limiter = Limiter(rules=[PAIR, PLAN], store="sqlite:///live.db", clock=lambda: 0)
    """)
    name, limiter = f"{module}:limiter", importlib.import_module(module).limiter
    limiter.decide(request := RequestInfo(remote_addr=CLIENT), 0)
    assert "calendar, Asia/Tokyo" in " ".join(throttle("rules", name).rows)
    shown = throttle("reset", name, "pair", CLIENT, "a b").rows
    assert f"pair {CLIENT}, a b 1/day 0 54,000 s" in shown
    assert "now reset" in throttle("reset", name, "plan", "ann").out
    assert [quota.remaining for quota in limiter.peek(None, request).quotas] == [1, 2]


def test_explain_status_and_rules_show_slots_and_waits(throttle, app, tmp_path):
    store, rule = f"sqlite:///{tmp_path}/limits.db", "'3 at once; 1/hour', max_delay='2h', lease=90"
    name = app(f"limiter = Limiter(rules=Rule({rule}, name='slow'), store={store!r})") + ":limiter"
    limiter = Limiter(rules=Rule("3 at once; 1/hour", max_delay="2h", name="slow"), store=store)
    limiter.hit("slow", "198.51.100.7")
    limiter.close()
    for command in (
        ["explain", name, "GET", "/", "--ip", "198.51.100.7"],
        ["status", name, "slow", "198.51.100.7"],
    ):
        result = throttle(*command)
        assert "slow 198.51.100.7 3 at once 2 1 held" in result.rows
        assert "would pass (ok) after waiting 3," in result.out
    listed = " ".join(throttle("rules", name).rows)
    assert all(words in listed for words in ("3 at once", "lease 90", "max_delay 7200"))


def write_site(app, url):
    return app(f"limiter = Limiter(limit='5/minute', store={url!r})") + ":limiter"


def test_a_postgres_store_that_works(throttle, app, shared_postgres):
    result = throttle("rules", write_site(app, shared_postgres.url_of_new_table()))
    assert result.code == 0
    assert all(text in " ".join(result.rows) for text in ("(answers)", "throttle-postgres 0."))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("user=app", "password authentication failed"),
        ("throttle_table=pg_roles", "pg_roles is not a throttle table"),
        ("throttle_table=absent.states", "is missing, and cannot be created"),
        ("options=-c%20default_transaction_read_only%3Don", "read-only transaction"),
    ],
)
def test_a_postgres_store_that_cannot_count(throttle, app, shared_postgres, options, cause):
    url = f"{shared_postgres.url}?PASSWORD=hunter2&throttle_timeout=10&{options}"
    result = throttle("rules", write_site(app, url))
    assert (result.code, cause in result.complaint) == (1, True)
    assert "hunter2" not in result.out + result.err
