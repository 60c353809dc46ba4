"""Periods end where the zone's own do."""

from datetime import datetime, timedelta, timezone

import pytest

from throttle_core import Limiter, Rule


@pytest.mark.parametrize(
    ("unit", "zone", "asked", "ends"),
    [
        ("day", "Europe/Paris", "2027-03-28T00:00+01:00", "2027-03-29T00:00+02:00"),  # 23 hours
        ("day", "Europe/Paris", "2027-10-31T00:00+02:00", "2027-11-01T00:00+01:00"),  # 25 hours
        ("hour", "Europe/Paris", "2027-03-28T01:30+01:00", "2027-03-28T03:00+02:00"),
        ("hour", "Europe/Paris", "2027-10-31T02:30+02:00", "2027-10-31T02:00+01:00"),
        ("hour", "Europe/Paris", "2027-10-31T02:30+01:00", "2027-10-31T03:00+01:00"),
        ("minute", "Europe/Paris", "2027-10-31T02:59:30+02:00", "2027-10-31T02:00+01:00"),
        # In these two, the clocks change at midnight.
        ("day", "America/Havana", "2024-03-09T12:00-05:00", "2024-03-10T01:00-04:00"),
        ("day", "America/Havana", "2024-11-03T00:30-04:00", "2024-11-04T00:00-05:00"),
        ("day", "America/Santiago", "2024-04-06T23:30-03:00", "2024-04-07T00:00-04:00"),
        ("day", "Pacific/Apia", "2011-12-29T12:00-10:00", "2011-12-31T00:00+14:00"),
        ("hour", "Asia/Kolkata", "2027-01-01T10:15+05:30", "2027-01-01T11:00+05:30"),
        ("day", "Asia/Kathmandu", "2027-01-01T23:59:59.999+05:45", "2027-01-02T00:00+05:45"),
        # Here they change by half an hour.
        ("hour", "Australia/Lord_Howe", "2024-10-06T01:10+10:30", "2024-10-06T02:30+11:00"),
        ("hour", "Australia/Lord_Howe", "2024-04-07T01:10+11:00", "2024-04-07T02:00+10:30"),
        ("week", "UTC", "2027-01-03T23:00Z", "2027-01-04T00:00Z"),
        ("week", "UTC", "2027-01-04T00:00Z", "2027-01-11T00:00Z"),
        ("day", "UTC", "2028-02-28T12:00Z", "2028-02-29T00:00Z"),
        ("month", "UTC", "2028-02-01T00:00Z", "2028-03-01T00:00Z"),
        ("month", "UTC", "2100-02-28T00:00Z", "2100-03-01T00:00Z"),
        ("month", " america/new york ", "2027-12-31T23:00-05:00", "2028-01-01T00:00-05:00"),
        ("year", "utc", "2028-01-01T00:00Z", "2029-01-01T00:00Z"),
        ("day", timezone(timedelta(hours=-3)), "2027-01-01T12:00Z", "2027-01-02T03:00Z"),
    ],
)
def test_a_period_ends(store_url, unit, zone, asked, ends, request):
    asked, ends = (datetime.fromisoformat(text).timestamp() for text in (asked, ends))
    rule = Rule(f"1/{unit}", timezone=zone)
    limiter = Limiter(rules=rule, store=store_url, namespace=f"calendar{id(request)}")
    passed = [bool(limiter.hit(rule, "ann", now=now)) for now in (asked, ends - 0.001, ends, ends)]
    limiter.clear()
    limiter.close()
    assert passed == [True, False, True, False]


def test_a_rules_zone_wins_over_the_limiters():
    rules = [Rule("1/day", name="paris"), Rule("1/day", name="tokyo", timezone="Asia/Tokyo")]
    limiter = Limiter(rules=rules, algorithm="calendar", timezone="Europe/Paris")
    assert [q.reset // 3600 for q in limiter.hit(rules, "ann", now=0).quotas] == [23, 15]
