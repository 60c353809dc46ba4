"""What a decision was charged, and what has become of that since."""

from collections.abc import Container
from threading import Lock

from .._counting.advance import Tally, tally_up
from .._counting.batch import Batch, Change, batch_of, read_only
from .._stores.steps import Steps
from .settlements import charged_rules, judge, settling
from .verdict import Verdict


class Receipt:
    """It makes each settlement once, whichever threads ask, and keeps the headers true after."""

    def __init__(self, verdict: Verdict, tally: Tally) -> None:
        self._verdict = verdict
        self._lock = Lock()
        self._unsettled = charged_rules(verdict)
        self._finished = False
        self._states = tally.states_after()
        self._now = verdict.now

    def settle(self, cost: int, rules: Container[str] | None, now: int) -> Steps[bool]:
        return self._amend(settling(self._verdict, self._claim(rules), cost, now), now)

    def finish(self, status: int, now: int) -> Steps[None]:
        with self._lock:
            was_finished, self._finished = self._finished, True
        if not was_finished:
            uncounted, bans = judge(self._verdict, status)
            refunds = settling(self._verdict, self._claim(uncounted), 0, now)
            yield from self._amend(refunds | bans, now)

    def latest(self) -> Tally:
        """How the decision's counters stand, as far as its own settlements have shown."""
        plan = self._verdict.plan
        question = Batch(plan.keys, [*map(read_only, plan.changes)], self._now)
        return tally_up(question, [self._states[key] for key in plan.keys])

    def _claim(self, rules: Container[str] | None) -> set[str]:
        with self._lock:
            claimed = {rule for rule in self._unsettled if rules is None or rule in rules}
            self._unsettled -= claimed
        return claimed

    def _amend(self, changes: dict[str, Change], now: int) -> Steps[bool]:
        if not changes:
            return False
        verdict, batch = self._verdict, batch_of(changes, now)
        tally: Tally | None
        if verdict.degraded:
            tally = verdict.store.apply_locally(batch)
        elif (tally := (yield from verdict.store.amend(batch))) is None:
            return False
        if not all(change.dry_run for change in batch.changes):
            self._states.update(tally.states_after())
            self._now = now
        return not verdict.degraded
