"""What becomes of a decision's charges: settled to a true cost, or judged by the response."""

from collections.abc import Container
from dataclasses import replace
from threading import Lock

from ._batch import Batch, Change, Outcome, advance, charges, read_only, settlement, states_after
from ._checks import truth
from ._plan import Plan
from ._rule import Rule
from ._terms import Terms


class Ledger:
    """Hands out each settlement once, whichever threads ask, and keeps the headers true after."""

    def __init__(self, plan: Plan, outcome: Outcome) -> None:
        self._plan = plan
        self._outcome = outcome
        self._lock = Lock()
        self._charges = charges(outcome)
        self._unsettled = {change.rule for _, change, _ in self._charges}
        self._finished = False
        self._states = states_after(outcome)
        self._now = outcome._batch.now

    def settle(self, cost: int, rules: Container[str] | None, now: int) -> Batch | None:
        """The batch that replaces these rules' charges by `cost`; None if none is left to."""
        return _batch(self._claim(cost, rules, now), now)

    def finish(self, status: int, now: int) -> Batch | None:
        """The refunds and bans that `count_if` calls for."""
        with self._lock:
            if self._finished:
                return None
            self._finished = True
        uncounted = set()
        bans = []
        for terms, _ in self._plan.parts:
            rule = terms.rule
            if rule.count_if is None:
                continue
            if not truth(rule.count_if(status), "count_if", rule.name):
                uncounted.add(rule.name)
            elif rule._ban and self._used_up(rule):
                bans += self._ban(rule)
        return _batch(self._claim(0, uncounted, now) + bans, now)

    def record(self, outcome: Outcome) -> None:
        if not all(change.dry_run for change in outcome._batch.changes):
            self._states.update(states_after(outcome))
            self._now = outcome._batch.now

    def latest(self) -> Outcome:
        """How the decision's counters stand, as far as its own settlements have shown."""
        batch = self._outcome._batch
        question = Batch(batch.keys, read_only(batch.changes), self._now)
        return advance(question, [self._states[key] for key in batch.keys])

    def _claim(self, cost: int, rules: Container[str] | None, now: int) -> list[tuple[str, Change]]:
        with self._lock:
            claimed = {rule for rule in self._unsettled if rules is None or rule in rules}
            self._unsettled -= claimed
        settlements = {
            key: settlement(change, window, cost)
            for key, change, window in self._charges
            if change.rule in claimed
        }
        pardoned = {
            terms.rule.name
            for terms, _ in self._plan.parts
            if not cost and terms.rule.name in claimed and self._may_have_caused_a_ban(terms, now)
        }
        entries = []
        for key, change in zip(self._plan.keys, self._plan.changes, strict=True):
            if key in settlements:
                entries.append((key, settlements[key]))
            elif change.rule in pardoned:
                entries.append((key, replace(change, kind="unban")))
        return entries

    def _may_have_caused_a_ban(self, terms: Terms, now: int) -> bool:
        """With `count_if`, a ban that began while this charge was in flight took it for a failure.

        Once a period has passed the charge has faded, and any ban stands without it.
        """
        if not (terms.rule.count_if and terms.rule._ban):
            return False
        shortest = terms.changes[1]
        return shortest.amount > 0 and now - self._outcome._batch.now < shortest.period

    def _used_up(self, rule: Rule) -> bool:
        return any(
            change.rule == rule.name and window[3] + change.amount > change.limit
            for _, change, window in self._charges
        )

    def _ban(self, rule: Rule) -> list[tuple[str, Change]]:
        # The store checks again: a parallel request may have been refunded since.
        return [
            (key, replace(change, period=rule._ban) if change.kind == "ban" else change)
            for key, change in zip(self._plan.keys, read_only(self._plan.changes), strict=True)
            if change.rule == rule.name
        ]


def _batch(entries: list[tuple[str, Change]], now: int) -> Batch | None:
    if not entries:
        return None
    return Batch([key for key, _ in entries], [change for _, change in entries], now)
