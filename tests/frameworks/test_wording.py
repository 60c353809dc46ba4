"""What a site's visitor reads, for each kind of refusal."""

import re

import pytest

from throttle_core import Rule

from ..support.sites import CLIENT
from .test_isolation import WatchedStore


def make_dead_store():
    store = WatchedStore()
    store.is_down = True
    return store


@pytest.mark.parametrize(
    ("options", "status", "text"),
    [
        ({"limit": "1/minute"}, 429, "Too many requests. Try again in 60 seconds."),
        ({"limit": "1/day"}, 429, "Too many requests. Try again in 24 hours."),
        (
            {"rules": Rule("1/minute", ban="15m")},
            429,
            "Your access is paused for now. Try again in 15 minutes.",
        ),
        (
            {"rules": Rule("1/minute", cost=lambda request: 2)},
            429,
            "This request needs more than your limit allows, so trying again will not help.",
        ),
        ({"blocklist": CLIENT}, 403, "This request is not allowed."),
        (
            {"limit": "1/minute", "store": make_dead_store(), "on_store_error": "deny"},
            503,
            "The service is not available right now. Try again in 1 second.",
        ),
    ],
)
def test_each_refusal_is_in_plain_words(make_app, options, status, text):
    app = make_app(**options)
    app.add("/")
    app.statuses(2)
    reply = app.get()
    assert (reply.status, reply.json["detail"]) == (status, text)


def test_the_page_does_not_repeat_its_heading(open_site):
    site = open_site(limit="1/minute")
    site.get()
    page = site.get(headers={"Sec-Fetch-Dest": "document"}).body.decode()
    shown = re.findall(r"<(?:h1|p)>(.*?)<", page)
    assert shown == ["Too Many Requests", "Try again in 60 seconds."]
