"""Looking a customer up with the command."""

import importlib

import pytest

SITE = """
    from datetime import date
    from throttle_core import from_key

    plans = {"acme": 1000, "staff": None, "broken": "lots"}
    monthly = Rule(
        from_key(lambda org: plans[org]),
        name="monthly",
        key=header("X-Org"),
        anchor=from_key(lambda org: date(2026, 1, 20)),
        overage="20%",
        notify_at="80%",
    )
    limiter = Limiter(rules=monthly, store="sqlite:///live.db", clock=lambda: 18e8, controls=True)
"""


@pytest.fixture
def site(app):
    return f"{app(SITE)}:limiter"


def test_status_shows_the_plan_the_overage_and_the_period(throttle, site):
    importlib.import_module("site_under_test").limiter.hit("monthly", "acme", cost=1150)
    assert throttle("status", site, "monthly", "acme").rows[-2:] == [
        "Used: 1,150 of the 1,000 included, with 150 in overage of the 200 allowed.",
        "Period: 2026-12-20 00:00 UTC to 2027-01-20 00:00 UTC.",
    ]
    assert throttle("reset", site, "monthly", "acme").code == 0
    assert throttle("override", site, "monthly", "5,000", "--key", "acme", "--for", "1h").code == 0
    assert "Used: 0 of the 5,000 included" in throttle("status", site, "monthly", "acme").out


@pytest.mark.parametrize("command", ["status", "reset"])
@pytest.mark.parametrize(
    ("key", "cause"),
    [("nobody", "KeyError: 'nobody'"), ("staff", "no limit for this key"), ("broken", "'lots'")],
)
def test_a_key_with_no_usable_plan_gets_one_line(throttle, site, command, key, cause):
    assert cause in throttle(command, site, "monthly", key).complaint


def test_rules_lists_the_plans_options(throttle, site):
    listing = " ".join(throttle("rules", site).rows)
    assert all(word in listing for word in ("from_key(<lambda>)", "20%", "notify_at"))


def test_a_flask_apps_function_runs_in_its_context(throttle, app):
    module = app("""
        from flask import Flask, current_app
        from throttle_core import from_key
        from throttle_flask import Throttle

        app = Flask(__name__)
        app.config["PLAN"] = "5/month"
        plan = from_key(lambda org: current_app.config["PLAN"])
        Throttle(app, rules=Rule(plan, name="plan", key=header("X-Org")), store="sqlite:///live.db")
    """)
    assert "5/month" in throttle("status", f"{module}:app", "plan", "acme").out
