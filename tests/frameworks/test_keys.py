"""How a view's `key=` combines with the limiter's, and what `show_key` shows."""

import logging

import pytest

from throttle_core import header

from ..support.sites import CLIENT, OTHER


def test_a_views_limit_counts_by_the_limiters_key(make_app):
    app = make_app(key=header("X-User"))
    app.add("/", app.limit("1/hour"))
    assert [app.get(user=user).status for user in ("ann", "bob", "ann")] == [200, 200, 429]
    assert app.get(user="bob", ip=OTHER).status == 429


def test_a_views_key_that_yields_nothing_falls_back_to_the_limiters_key(make_app):
    app = make_app(key=header("X-User"))
    app.add("/", app.limit("1/hour", key=header("X-Team")))
    assert [app.get(user=user).status for user in ("ann", "bob", "ann")] == [200, 200, 429]
    assert app.statuses(2, user="ann", headers={"X-Team": "red"}) == [200, 429]


def test_a_views_limit_with_a_key_still_honours_when(make_app):
    app = make_app()
    app.add("/", app.limit("1/hour", key=header("X-User"), when=lambda r: r.query != "free"))
    assert app.statuses(2, "/?free", user="ann") == [200, 200]
    assert app.statuses(2, user="ann") == [200, 429]
    free = app.get("/?free", user="ann")
    assert (free.status, free.figures) == (200, None)


def make_tenant_app(make_app, clients, **options):
    app = make_app(on_decision=lambda d: clients.extend(q.client for q in d.quotas), **options)
    app.add("/", app.limit("1/hour", key=header("X-Tenant"), show_key=True))
    return app


def test_the_limiters_key_stays_secret_where_a_limit_falls_back_to_it(make_app, caplog):
    caplog.set_level(logging.INFO)
    clients, secret = [], {"X-API-Key": "sk_SECRET"}
    app = make_tenant_app(make_app, clients, key=header("X-API-Key"), log_refusals=True)
    assert app.statuses(2, headers=secret) == [200, 429]
    assert app.statuses(2, headers={**secret, "X-Tenant": "acme"}) == [200, 429]
    assert [client[0] for client in clients[:2]] + clients[2:] == ["#", "#", "acme", "acme"]
    assert ("sk_SECRET" in caplog.text, 'key="acme"' in caplog.text) == (False, True)


@pytest.mark.parametrize("key", [CLIENT, "2001:db8::/64", "#QTdGDA4L"])
def test_a_key_cannot_pass_for_an_address_or_a_digest(make_app, key):
    app = make_tenant_app(make_app, clients := [])
    app.get()
    app.get(ip=OTHER, headers={"X-Tenant": key})
    assert clients == [CLIENT, f'"{key}"']
