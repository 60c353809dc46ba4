"""Requests that are broken or copied, and callbacks that read them or use the ORM."""

import copy
import json
from datetime import date
from functools import wraps

import pytest
from django.contrib.auth import get_user_model
from django.core.exceptions import BadRequest
from django.http import HttpResponse
from django.urls import path

from throttle_core import Rule
from throttle_django import acharge, limit

from .sites import async_hello, hello


def email_in(request):
    try:
        return json.loads(request.body)["email"]
    except ValueError:
        raise BadRequest from None


@pytest.mark.parametrize(("key", "status"), [(email_in, 400), (lambda request: 1 / 0, 500)])
def test_a_broken_body_is_counted_by_the_sites_other_rules(serve, kind, key, status):
    rule = Rule("9/hour", name="email", key=key)
    app = serve(path("", hello), kind=kind, limit="5/hour", rules=rule)
    assert app.statuses(6, method="POST", content=b"{") == [status] * 5 + [429]


@pytest.mark.parametrize("view", [hello, async_hello])
@pytest.mark.parametrize("step", [1, -1])
def test_a_broken_body_is_counted_by_a_views_adjacent_limits(serve, kind, view, step):
    for decorator in [limit("5/hour"), limit("9/hour", key=email_in)][::step]:
        view = decorator(view)
    app = serve(path("", view), kind=kind)
    assert app.statuses(6, method="POST", content=b"{") == [400] * 5 + [429]


def test_a_broken_body_keeps_no_slot(serve, kind):
    view = limit("1 at once")(limit("9/hour", key=email_in)(hello))
    assert serve(path("", view), kind=kind).statuses(3, method="POST", content=b"{") == [400] * 3


def test_a_limit_that_gets_a_copy_of_the_request_is_part_of_the_request(serve, kind):
    limited = limit("3/hour; 1 at once")(hello)
    app = serve(path("", wraps(limited)(lambda request: limited(copy.copy(request)))), kind=kind)
    assert [app.get().figures[:2] for _ in range(2)] == [(3, 2), (3, 1)]


def test_a_callback_reads_headers_as_django_does(serve, kind):
    def key(request):
        ours, djangos = request.headers, request.native.headers
        names = ["x-api-key", "X_API_KEY", "Content-Type", "content-length", "x-missing"]
        assert [ours.get(name) for name in names] == [djangos.get(name) for name in names]
        assert dict(ours) == {name.lower(): value for name, value in djangos.items()}
        return ours["X-Api-Key"]

    app = serve(path("", limit("1/hour", key=key)(hello)), kind=kind)
    replies = [app.post(json={}, headers={"X-Api-Key": name}) for name in "aba"]
    assert [reply.status for reply in replies] == [200, 200, 429]


def after_a_query(result):
    def callback(argument):
        get_user_model().objects.exists()
        return result

    return callback


@pytest.mark.parametrize("place", ["site", "view", "charge"])
@pytest.mark.parametrize("anchor", [None, after_a_query(date(2020, 1, 15))])
def test_a_message_and_an_anchor(serve, kind, place, anchor):
    async def charging(request):
        await acharge(request, rule)
        return HttpResponse()

    rule = Rule("1/month", name="calls", anchor=anchor, message=after_a_query("Upgrade"))
    view = {"site": async_hello, "view": limit(rule)(async_hello), "charge": charging}[place]
    app = serve(path("", view), kind=kind, rules=[rule] if place == "site" else [])
    first, second = app.get(), app.get()
    assert (first.status, second.status, second.json["detail"]) == (200, 429, "Upgrade")


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_headers_function(serve, kind, is_listed):
    function = after_a_query({"X-Plan": "free"})
    view = limit("1/hour; 1 at once")(async_hello)
    app = serve(path("", view), kind=kind, headers=[function] if is_listed else function)
    replies = [app.get() for _ in range(2)]
    assert [(r.status, r.headers["X-Plan"]) for r in replies] == [(200, "free"), (429, "free")]
