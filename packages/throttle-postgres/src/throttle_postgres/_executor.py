"""Runs a group of calls as one transaction, and answers each of them whatever happens.

It also gives back the concurrency slots that a call which failed or was cancelled would strand.
"""

import logging
from collections import deque
from collections.abc import Iterable, Sequence
from time import monotonic
from typing import NamedTuple, cast

from throttle_core import Batch, Outcome
from throttle_core.serving import OwedReleases

from ._calls import Apply, Call, Clear, Draft, Get, KeyCall
from ._database import Database, RolledBack
from ._settings import Settings

_log = logging.getLogger("throttle")
_SECONDS_OF_RETRIES = 60
_MOST_DOUBTS = 1000
_MOST_RELEASES_AT_ONCE = 64  # Each takes a lock, and the app needs room in the lock table too.


class _Doubt(NamedTuple):
    """A call about slots whose commit was sent and never confirmed."""

    call: Apply
    outcome: Outcome
    transaction_id: int
    until: float


class Executor:
    """Does the work of the store's thread. No method raises: a call is answered with a failure."""

    def __init__(self, settings: Settings) -> None:
        self._database = Database(settings)
        self.explain = self._database.explain
        self._owed = OwedReleases()
        self._doubts = deque[_Doubt](maxlen=_MOST_DOUBTS)
        self._has_warned = False

    @property
    def has_cleanup(self) -> bool:
        """Whether to `run` with no call to prompt it, to give slots back. That lasts a minute."""
        now = monotonic()
        return self._owed.is_worth_trying(now) or any(now < each.until for each in self._doubts)

    def owe(self, batch: Batch, until: float | None = None) -> None:
        """Have the next `run` make a batch's releases of slots. Any thread may call this."""
        self._owed.add(batch, until or monotonic() + _SECONDS_OF_RETRIES)

    def run(self, group: Sequence[KeyCall], may_repeat: bool = True) -> None:
        """Lock and read the calls' keys, run the calls in order, and write what they changed."""
        calls = [call for call in group if call.is_wanted]
        try:
            if may_repeat:
                calls[:0] = self._take_releases()
            if not calls:
                return
            keys = {key for call in calls for key in call.keys}
            if all(isinstance(call, Get) for call in calls):
                self._answer(self._run_each(calls, self._database.read(keys)))
                return
            draft = self._database.begin(keys, with_id=any(call.has_slots for call in calls))
            self._commit(self._run_each(calls, draft), draft)
        except Exception as error:  # Nothing was committed.
            if may_repeat and isinstance(error, RolledBack):
                self._database.disconnect()
                return self.run(calls, may_repeat=False)
            for call in calls:
                if isinstance(call, Apply) and call.has_slots:
                    self.owe(call.batch, call.until)
            self._fail(calls, error)

    def do_chores(self) -> None:
        """Tidy the table if that is due. It comes after the answers, and fails no call."""
        try:
            if self._database.has_chores:
                self._database.do_chores()
        except Exception as error:
            self._database.disconnect()
            if not self._has_warned:
                self._has_warned = True
                _log.warning("Expired counts could not be removed: %s", self.explain(error))

    def clear(self, call: Clear) -> None:
        """Delete some of the keys with the call's prefix."""
        try:
            if not call.future.cancelled():
                call.answer(self._database.clear_some(call.prefix))
        except Exception as error:
            self._fail([call], error)

    def close(self) -> None:
        """Try once more to give back slots, and close the connection."""
        self.run([])
        while self._owed and self._database.is_connected:  # A failure disconnects.
            self.run([])
        self._database.disconnect()

    def _take_releases(self) -> list[Apply]:
        """Hand over the next releases. Those that fail are owed again, or become doubts."""
        for transaction_id in {doubt.transaction_id for doubt in self._doubts}:
            self._resolve(transaction_id, self._database.find_status(transaction_id))
        releases: list[Apply] = []
        while self._owed and len(releases) < _MOST_RELEASES_AT_ONCE:
            releases.append(Apply(*self._owed.take()))
        return releases

    def _resolve(self, transaction_id: int, status: str) -> None:
        for _ in range(len(self._doubts)):
            doubt = self._doubts.popleft()
            if doubt.transaction_id != transaction_id or status == "in progress":
                self._doubts.append(doubt)
            elif status == "committed":
                self.owe(doubt.outcome.undo())
            elif status == "aborted":
                self.owe(doubt.call.batch, doubt.call.until)

    def _run_each(self, calls: Iterable[KeyCall], draft: Draft) -> dict[KeyCall, object]:
        results = {}
        for call in calls:
            try:
                if call.is_wanted:  # Its caller may have left while the locks were waited for.
                    results[call] = call.run(draft)
            except Exception as error:  # One bad batch does not fail the others.
                call.answer(self.explain(error))
        return results

    def _commit(self, results: dict[KeyCall, object], draft: Draft) -> None:
        try:
            self._database.commit(draft)
        except RolledBack:
            raise
        except Exception as error:
            for call, result in results.items():
                if draft.transaction_id and call.has_slots and isinstance(call, Apply):
                    until = call.until or monotonic() + _SECONDS_OF_RETRIES
                    doubt = _Doubt(call, cast(Outcome, result), draft.transaction_id, until)
                    self._doubts.append(doubt)
            self._fail(results, error)
        else:
            self._answer(results)

    def _answer(self, results: dict[KeyCall, object]) -> None:
        for call, result in results.items():
            if not call.answer(result) and isinstance(result, Outcome):
                self.owe(result.undo())

    def _fail(self, calls: Iterable[Call], error: Exception) -> None:
        # A new connection also finds the new primary, if this server has become a standby.
        self._database.disconnect()
        failure = self.explain(error)
        for call in calls:
            call.answer(failure)
