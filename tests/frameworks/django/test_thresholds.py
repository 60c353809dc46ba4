"""`on_threshold` can write through the ORM, wherever the threshold is crossed."""

from secrets import token_hex

import pytest
from django.contrib.auth import get_user_model
from django.db import connection
from django.db.backends.signals import connection_created
from django.http import HttpResponse

from throttle_core import Rule
from throttle_django import acharge, charge, get_limiter

from ..apps import Django, DjangoUnderAsgi

PLAN = Rule("10/month", name="plan", algorithm="calendar", notify_at="80%, 100%")


@pytest.fixture(params=[Django, DjangoUnderAsgi])
def app(request, open_app):
    """Each report is a row, as in an outbox. Users are the only table at hand."""
    mark, rows = token_hex(4), get_user_model().objects
    app = open_app(request.param, on_threshold=lambda _, n: rows.create(username=f"{mark}{n}"))
    found = rows.filter(username__startswith=mark).order_by("pk")
    app.list_reports = lambda: [row.username.removeprefix(mark) for row in found.all()]
    return app


def test_a_refusal_that_rolls_the_request_back_keeps_its_report(app, monkeypatch):
    def view(request):
        charge(request, PLAN, cost=8)
        return HttpResponse()

    app.add_route("/", (), view)
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    assert (app.statuses(2), app.list_reports()) == ([200, 429], ["80", "100"])


def test_an_async_settlement_reports_off_the_event_loop(app):
    async def view(request):
        await get_limiter().asettle(await acharge(request, PLAN), 9)
        return HttpResponse()

    app.add_route("/", (), view)
    assert (app.statuses(1), app.list_reports()) == ([200], ["80"])


def test_a_connection_that_a_report_opens_is_closed_with_the_request(app):
    async def view(request):
        await get_limiter().asettle(await acharge(request, PLAN), 9)
        return HttpResponse()

    def note(connection, **_):
        opened.append(connection)

    opened = []
    app.add_route("/", (), view)
    connection.close()
    connection_created.connect(note)
    app.get()
    connection_created.disconnect(note)
    assert [each.connection for each in opened] == [None]


def test_outside_a_request_it_is_called_at_once(app):
    app.limiter.hit(PLAN, "ann", cost=8)
    assert app.list_reports() == ["80"]
