"""What is counted. The same names mean the same in all three frameworks."""

from secrets import token_hex

import pytest

from throttle_core import Limiter, RequestInfo, Rule, bearer, param, wrap

from ..support.sites import CLIENT, OTHER
from ..support.stores import FlakyStore
from .apps import Django, Flask
from .starlette_app import Starlette


def failed(status):
    return status == 401


def test_a_views_limit_adds_to_the_sites_and_the_tightest_shows(make_app, store_url):
    app = make_app(limit="5/minute", store=store_url, namespace=token_hex(6))
    app.add("/login", app.limit("2/hour"))
    app.add("/")
    replies = [app.get(path) for path in ["/login"] * 3 + ["/"] * 3]
    assert [(reply.status, reply.figures) for reply in replies] == [
        (200, (2, 1, 3600)),
        (200, (2, 0, 3600)),
        (429, (2, 0, 3600)),
        (200, (5, 1, 60)),
        (200, (5, 0, 60)),
        (429, (5, 0, 60)),
    ]
    assert app.reached == ["login"] * 2 + ["home"] * 2
    assert app.get("/login", ip=OTHER).status == 200
    app.limiter.close()


def test_counters_are_named_after_the_view_from_the_top(make_app):
    seen = []
    app = make_app(on_decision=lambda decision: seen.extend(decision.quotas))
    limits = [app.limit("1/hour", "9/day"), app.limit("2/hour", name="own"), app.limit(Rule("3/h"))]
    app.add("/login", *limits)
    app.get("/login")
    assert [(quota.rule, quota.limit) for quota in seen] == [
        ("shop.login", 1),
        ("shop.login", 9),
        ("own", 2),
        ("shop.login#2", 3),
    ]


def test_a_view_can_be_reset_by_name_even_before_the_first_request(make_app):
    app = make_app()
    app.add("/login", app.limit("1/hour"))
    assert app.limiter.hit("shop.login", CLIENT)
    assert app.get("/login").status == 429
    assert app.limiter.reset("shop.login", CLIENT)
    assert app.get("/login").status == 200


def test_one_view_has_one_counter_and_so_has_one_name(make_app):
    app = make_app()
    app.route("/again")(app.add("/once", app.limit("1/hour")))
    app.add("/a", app.limit("1/hour", name="shared"))
    app.add("/b", app.limit("1/hour", name="shared"))
    same = app.limit("1/hour")
    app.add("/c", same)
    app.add("/d", same)
    paths = ["/once", "/again", "/a", "/b", "/c", "/d"]
    assert [app.get(path).status for path in paths] == [200, 429, 200, 429, 200, 200]


def test_adjacent_limits_are_charged_all_or_none_in_one_call(make_app):
    app = make_app(store=(store := FlakyStore()))
    app.add("/", app.limit("9/hour"), app.exempt, app.limit("1/hour"))
    assert (app.statuses(2), store.calls) == ([200, 429], 2)
    assert app.limiter.peek("shop.home", CLIENT).remaining == 8


def test_methods_and_when_say_which_requests_count(make_app):
    app = make_app()
    app.add("/", app.limit("1/hour", methods=["post"], when=lambda r: r.query != "free"))
    assert app.statuses(2) + app.statuses(2, "/?free", "POST") == [200] * 4
    assert (app.get().figures, app.statuses(2, method="POST")) == (None, [200, 429])


def test_a_key_that_yields_nothing_falls_back_but_a_rules_skips(make_app):
    app = make_app()
    app.add("/", app.limit("1/hour", key=app.user_of))
    app.add("/rule", app.limit(Rule("1/hour", key=app.user_of)))
    assert [app.get(user=user).status for user in ("ann", "bob", "ann")] == [200, 200, 429]
    assert app.statuses(2) + app.statuses(1, ip=OTHER) == [200, 429, 200]
    assert app.statuses(2, "/rule") + app.statuses(2, "/rule", user="ann") == [200, 200, 200, 429]


def test_the_sites_key_sees_what_the_apps_middleware_did(make_app):
    app = make_app(limit="1/hour", key=lambda request: app.user_of(request))
    app.add("/")
    assert [app.get(user=user).status for user in ("ann", "bob", "ann")] == [200, 200, 429]


def test_callbacks_get_our_request_with_the_frameworks_behind_it(make_app):
    seen = []
    app = make_app()
    app.add("/u/{id}", app.limit("1/hour", key=param("id")), app.limit("9/h", when=seen.append))
    headers = {"X-Forwarded-For": "2001:db8::1"}
    assert app.get("/u/7?a=b", ip="10.0.0.1", headers=headers).status == 200
    (request,) = seen
    assert (request.path, request.query, request.address) == ("/u/7", "a=b", "2001:db8::/64")
    assert (dict(request.params), request.headers["x-forwarded-for"]) == ({"id": 7}, "2001:db8::1")
    assert "origin" in list(request.headers)
    assert request.native.headers["Origin"] == request.headers["ORIGIN"]
    assert [app.get(path).status for path in ("/u/007", "/u/8")] == [429, 200]


def test_a_param_that_only_some_of_the_views_urls_have_falls_back(make_app):
    app = make_app()
    app.route("/all")(app.add("/u/{id}", app.limit("1/hour", key=param("id"))))
    assert app.statuses(2, "/all") + app.statuses(2, "/u/1") == [200, 429, 200, 429]


def test_fixed_and_computed_rates_make_one_rule(make_app):
    plans = {"ann": "1/hour", "bob": None, "eve": 0}
    app = make_app()
    app.add("/", app.limit(lambda r: plans[app.user_of(r)], "2/day", key=app.user_of))
    statuses = [app.statuses(3, user=user) for user in plans]
    assert statuses == [[200, 429, 429], [200, 200, 429], [429] * 3]


def test_only_failures_count_and_they_end_in_a_ban(make_app):
    answers = iter([200, 200, 200, 401, 401])
    app = make_app(algorithm="sliding-log")
    app.add("/", app.limit("2/minute", count_if=failed, ban="1h"), run=lambda _: next(answers))
    assert [app.get().figures[1] for _ in range(5)] == [2, 2, 2, 1, 0]
    assert app.get().retry_after == 3600


def test_a_view_that_raises_counts_as_500(make_app):
    app = make_app()
    app.add("/", app.limit("1/hour", count_if=lambda status: status < 500), run=lambda _: 1 / 0)
    assert [(reply.status, reply.figures) for reply in (app.get(), app.get())] == [
        (500, (1, 1, 0))
    ] * 2


def test_a_view_charges_and_settles(make_app):
    calls = Rule("2/hour", name="calls", methods="DELETE", when=lambda r: False)

    def run(call):
        assert call.charge(calls, "ann").quotas[0].key == "ann"
        assert call.limiter().settle(call.decision(), 99, rule="tokens")

    app = make_app(limit="500/minute")
    app.add("/", app.limit("300/day", cost=10, name="tokens", key=bearer()), run=run)
    replies = [app.get() for _ in range(3)]
    assert [(reply.status, reply.figures[:2]) for reply in replies] == [
        (200, (2, 1)),
        (200, (2, 0)),
        (429, (2, 0)),
    ]
    assert app.limiter.peek("default", CLIENT).remaining == 497


@pytest.mark.parametrize("site", [{}, {"limit": "5/minute"}], ids=["view only", "with site"])
def test_a_view_may_catch_a_refusal(make_app, site):
    def run(call):
        with pytest.raises(app.package.Refused) as raised:
            call.charge(rule)
        assert raised.value.decision.rule == "extras"

    app, rule = make_app(**site), Rule("1/hour", name="extras")
    app.add("/", run=run)
    app.limiter.hit(rule, RequestInfo(remote_addr=CLIENT))
    reply = app.get()
    assert (reply.status, reply.retry_after, "Cache-Control" in reply.headers) == (200, None, False)


def test_exempt_leaves_the_blocklist_and_the_views_own_limits(make_app):
    app = make_app(limit="1/hour", per_view="1/hour", rules=Rule("1/day"), blocklist=OTHER)
    app.add("/health", app.exempt)
    app.add("/own", app.limit("3/hour"), app.exempt)
    assert [app.get("/health").figures for _ in range(3)] == [None] * 3
    assert app.statuses(4, "/own") == [200, 200, 200, 429]
    assert app.get("/health", ip=OTHER).status == 403


def test_the_safelist_and_the_switch_free_a_view_too(make_app):
    app = make_app(limiter=Limiter(safelist=OTHER))
    app.add("/", app.limit("1/hour"), run=lambda call: call.charge(Rule("1/h", name="c")) and 200)
    assert app.statuses(3, ip=OTHER) + app.statuses(2) == [200] * 4 + [429]
    app.limiter.enabled = False
    assert app.statuses(2) == [200, 200]


@pytest.mark.parametrize("kind", [Flask, Starlette, Django])  # FastAPI has dependencies for that.
def test_below_another_decorator_a_limit_sees_only_what_that_lets_through(open_app, kind):
    app = open_app(kind, per_view="2/hour")
    app.add("/", app.limit("6/hour", key=lambda r: 1), app.signed_in_only, app.limit("1/hour"))
    assert app.statuses(3) + app.statuses(2, user="ann") == [401, 401, 429, 200, 429]
    assert app.limiter.peek("shop.home", 1).remaining == 1
    assert app.limiter.peek("shop.home#2", CLIENT).remaining == 0


def test_a_request_with_no_route_is_counted(make_app):
    app = make_app(limit="2/hour")
    app.add("/")
    replies = [app.get("/none") for _ in range(3)]
    assert [(reply.status, reply.figures[1]) for reply in replies] == [(404, 1), (404, 0), (429, 0)]


def test_a_preflight_spends_nothing_of_the_browsers_quota(make_app):
    app = make_app(limit="1/hour")
    app.add("/")
    preflight = {"Access-Control-Request-Method": "GET"}
    assert app.statuses(2, method="OPTIONS", headers=preflight) == [200, 429]
    assert app.get().status == 200


def test_an_early_answer_is_counted_by_address_if_the_key_needs_more(make_app, caplog):
    app = make_app(limit="2/hour", key=lambda request: app.user_of(request))
    app.add("/")
    assert app.statuses(3, headers={"X-Early": "1"}) == [418, 418, 429]
    assert caplog.text.count("counted by address") == 1
    assert app.get(user="ann").status == 200


def test_two_limiters_on_one_store_charge_one_counter_once(open_app, tmp_path):
    options = {"limit": "2/hour", "store": f"sqlite:///{tmp_path}/limits.db"}
    app = open_app(Flask, **options)
    app.add("/")
    app.served.wsgi_app = wrap(app.served.wsgi_app, clock=app.limiter.clock, **options)
    assert app.statuses(3) == [200, 200, 429]


def test_adjacent_limits_count_a_request_whose_key_raised(make_app):
    app = make_app()
    app.add("/", app.limit("9/hour", key=lambda request: 1 / 0), app.limit("2/hour"))
    assert (app.statuses(3), app.reached) == ([500, 500, 429], [])


@pytest.mark.parametrize("where", ["site", "view"])
def test_count_if_judges_a_request_whose_other_key_raised(make_app, where):
    rules = [
        Rule("2/hour", name="failures", count_if=failed),
        Rule("9/hour", name="body", key=lambda request: request.headers["X-Team"]),
    ]
    app = make_app(rules=rules) if where == "site" else make_app()
    app.add("/", *([app.limit(rules)] if where == "view" else []))
    assert app.statuses(3) == [500] * 3
    assert app.get(headers={"X-Team": "red"}).status == 200


def test_on_decision_hears_of_every_request_though_only_views_have_limits(make_app):
    seen = []
    app = make_app(on_decision=lambda decision: seen.append(decision.reason))
    app.add("/free")
    app.add("/", app.limit("5/hour"))
    assert (app.get("/free").status, app.get().status) == (200, 200)
    assert seen == ["unlimited", "unlimited", "ok"]
