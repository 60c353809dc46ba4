"""What a refused client gets, in all three frameworks."""

import pytest

from throttle_core import Response, Rule

from ..support.sites import CLIENT
from ..support.stores import FlakyStore
from .apps import ORIGIN

REFUSERS = ["the site", "per_view", "the view's limit", "a charge", "the way out"]


@pytest.fixture(params=REFUSERS)
def refusing(request, make_app):
    """Makes an app whose second request is refused, and a function that sends the two."""
    refuser = request.param

    def make(**options):
        option = {"the site": "limit", "the way out": "limit", "per_view": "per_view"}.get(refuser)
        app = make_app(**({option: "1/hour"} if option else {}), **options)
        rule = Rule("1/hour", name="one")
        app.add(
            "/",
            *[app.limit(rule)] * (refuser == "the view's limit"),
            run=lambda call: call.charge(rule) and 200 if refuser == "a charge" else 200,
        )
        headers = {"X-Early": "1"} if refuser == "the way out" else {}
        return app, lambda: [app.get(headers=headers) for _ in range(2)][-1]

    return make


def assert_is_ours(reply):
    assert (reply.figures, reply.retry_after) == ((1, 0, 3600), 3600)
    assert reply.headers.get_list("Access-Control-Allow-Origin") == [ORIGIN]
    assert reply.headers.get_list("Cache-Control") == ["no-store"]


def test_by_default_it_is_problem_json_that_cors_sees_and_no_catch_all_does(refusing):
    app, second_reply = refusing()
    reply = second_reply()
    assert (reply.status, reply.json["retry_after"], app.caught) == (429, 3600, [])
    assert reply.headers["Content-Type"] == "application/problem+json"
    assert_is_ours(reply)


def test_the_response_option_words_it(refusing):
    _, second_reply = refusing(response=lambda request, _: Response(body=f"No {request.path}"))
    reply = second_reply()
    assert (reply.status, reply.body) == (429, b"No /")
    assert_is_ours(reply)


@pytest.mark.parametrize("status", [429, 200])
def test_the_apps_handler_comes_first_and_gets_our_headers(refusing, status):
    app, second_reply = refusing(response=lambda request, decision: 1 / 0)

    def word(error):
        assert isinstance(error, app.package.Refused)
        return f"Wait {error.decision.retry_after}", status

    app.handle(429, word)
    reply = second_reply()
    assert (reply.status, reply.body) == (status, b"Wait 3600")
    assert_is_ours(reply)


def test_one_that_replaces_an_early_answer_keeps_its_cors_headers(make_app):
    app = make_app(limit="1/hour")
    app.add("/")
    first, second = (app.get(headers={"X-Early": "1"}) for _ in range(2))
    assert (first.status, first.figures) == (418, (1, 0, 3600))
    assert (second.status, second.headers["Access-Control-Max-Age"]) == (429, "7")


def test_a_block_goes_to_the_handler_for_403_not_429(make_app):
    app = make_app(blocklist=CLIENT)
    app.add("/")
    app.handle(429, lambda error: ("Slow down", 429))
    app.handle(403, lambda error: (error.decision.reason.value, 403))
    assert (app.get().status, app.get().body) == (403, b"blocked")


def test_a_limit_that_fails_closed_gives_503_on_a_site_that_stays_open(make_app):
    (store := FlakyStore()).fail()
    app = make_app(limit="5/minute", store=store)
    app.add("/")
    app.add("/login", app.limit("5/minute", on_store_error="deny"))
    app.handle(429, lambda error: ("Slow down", 429))
    replies = [app.get(), app.get("/login")]
    assert [(reply.status, reply.retry_after) for reply in replies] == [(200, None), (503, 1)]


def test_retry_after_allows_for_the_sites_limit_too(make_app):
    app = make_app(limit="2/hour")
    app.add("/", app.limit("1/minute"))
    assert [app.get().retry_after for _ in range(2)] == [None, 3600]


def test_count_if_does_not_take_a_reworded_refusal_for_the_views_answer(make_app):
    app = make_app(rules=Rule("5/hour", name="sent", count_if=lambda status: status == 200))
    app.add("/", app.limit("1/hour"))
    app.handle(429, lambda error: ("Try later", 200))
    app.statuses(3)
    assert app.limiter.peek("sent", CLIENT).remaining == 4


def test_a_head_is_refused_with_no_body(make_app):
    app = make_app(limit="1/hour")
    app.add("/")
    full = [app.get() for _ in range(2)][-1]
    reply = app.request("HEAD", "/")
    assert (reply.status, reply.body) == (429, b"")
    assert reply.headers["Content-Length"] == full.headers["Content-Length"]
