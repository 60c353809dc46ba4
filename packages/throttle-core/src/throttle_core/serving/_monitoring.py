"""What a monitor reads. `Decision.quotas` would cost more than the decision does."""

from typing import Any, NamedTuple

from .._checking.decision import Decision
from .._counting.ban import Ban
from .._counting.counter import Counter
from .._http.request import DECISION_KEY
from .._limiter import Limiter
from .._rules.rule import Rule


class Verdict(NamedTuple):
    """What one rule made of one client. Each field is as in `Quota`."""

    rule: str
    client: str
    refused: bool
    dry_run: bool
    banned_until: float | None


def list_verdicts(decision: Decision) -> list[Verdict]:
    """Return a verdict for each rule that applied, even if an outage left the call uncounted."""
    outcome, verdicts, end = decision._outcome, [], 0
    for charge, identity in decision._parts:
        rule, start, end = charge.rule, end, end + len(charge.changes)
        refused, until = outcome is None and not (decision._allowed or rule.dry_run), None
        if outcome is not None and rule.name in outcome.refusing:
            for each in outcome._list_counters()[start:end]:
                if isinstance(each, Ban | Counter) and each.refuses():
                    refused, until = True, each.until / 1000 if isinstance(each, Ban) else until
        _, client = decision._name_client(identity, charge.shows_key)
        verdicts.append(Verdict(rule.name, client, refused, rule.dry_run, until))
    return verdicts


def is_further_check(decision: Decision) -> bool:
    """Return whether its request has passed other rules of the limiter, such as the site's."""
    root, raw = decision._find_root(), decision._request and decision._request.raw
    if root is decision and isinstance(raw, dict):  # An attempt to sign in joins no request.
        root = raw.get(DECISION_KEY) or decision
    if root is decision or root._is_answered:
        return False
    # A call with no rules holds only the notes of such an attempt.
    others = (call for call in root._list_calls() if call is not decision and call._rules)
    return any(each._parts and each._allowed and each._store is decision._store for each in others)


def list_view_rules(limiter: Limiter) -> list[Rule]:
    """Return the rules on the views of every app that uses this limiter.

    Call this only once a request has come. Until then an app may not have all of its routes.
    """
    sites: list[Any] = list(limiter.engine.planner.rule_set.sites)
    return [rule for site in sites for rule in site.rules()]
