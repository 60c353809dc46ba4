"""One attempt to sign in: charged before the password is checked, and refunded if it is right.

Beside the counters of the three rules, the store holds three kinds of note. They refuse nobody,
and no monitor or header shows them.

- In flight: for each counter, how many of its failures may yet succeed. An attempt is noted before
  it is charged and until after it is refunded, so a full counter with no note is full for good.
- Spelling: which of a pair's failures were made under one exact name. Its success clears only
  those, or the owner of "Ann" could clear her own guesses at the password of "ann".
- Familiar: until when an exact name is known at an address.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cache

from .._base.errors import CircularLogin
from .._checking.decision import Decision, Part
from .._checking.ledger import follow_up, join, settle
from .._counting.advance import Outcome, build_settlement
from .._counting.batch import Batch, Change, batch_of, read_only
from .._counting.counter import Counter, emptied, mark
from .._counting.sliding_log import SlidingLog
from .._http.clients import NOBODY
from .._http.headers import Quota
from .._http.identity import Key, identity_of_key
from .._http.request import Request
from .._rules.rule import Rule
from .._stores.protocol import Step, Steps, arun, run
from ._login_rules import ACCOUNT, ADDRESS, PAIR
from ._visit import Visit

_FAMILIAR_FOR = 30 * 24 * 3600 * 1000
_LONGEST_WAIT, _PAUSE = 10, 0.05
_PLENTY = 1_000_000
_IS_FAMILIAR = Change("ban", "login:familiar", 0, dry_run=True)
"""The note has a ban's form, which a full store evicts last. This change only reads it."""
_is_starting = ContextVar("throttle.login", default=False)


class LoginAttempt:
    """An attempt to sign in, which counts as a failure unless you call `succeed`.

    A framework package's `login_attempt` returns one. The package makes it, calls `start`, and
    raises its own exception if the result is a refusal.
    """

    def __init__(self, visit: Visit, request: Request, account: object) -> None:
        """Take the request, and the account's name as it was typed. None is the empty name."""
        site, name = visit.site, "" if account is None else str(account)
        site.has_login = True
        self._visit, self._request, self._engine = visit, request, site.limiter.engine
        address = site.address_of(request)
        keys: dict[str, Key] = {PAIR: (name, address), ADDRESS: address, ACCOUNT: name}
        self._asked = [rule.on(keys[rule.name]) for rule in site.login_rules]
        # A success clears the pair, but may not be the owner's: one user's name can be another's
        # e-mail address. So the account's limit stays, with a count that strangers cannot fill.
        self._if_familiar = [r.on(keys[PAIR]) for r in site.login_rules if r.name != ADDRESS]
        exact = self._engine.keys.build_prefix(PAIR, identity_of_key((name, address, ""), PAIR))
        self._spelling_key, self._familiar_key = exact + "spelling", exact + "familiar"
        self._seen: dict[str, bytes | None] = {}
        self._is_local = False
        self._charged: Decision | None = None
        self._in_flight: Decision | None = None

    def start(self) -> Decision:
        """Charge the attempt. If only attempts in flight are in its way, wait for them first."""
        with _forbid_nesting():
            return run(self._start())

    async def astart(self) -> Decision:
        """The async version of `start`."""
        with _forbid_nesting():
            return await arun(self._start())

    def succeed(self) -> None:
        """Say that the password was right.

        The attempt no longer counts. This name's failures from this address are cleared, and the
        address is familiar to the account for 30 days.
        """
        run(self._succeed())

    async def asucceed(self) -> None:
        """The async version of `succeed`."""
        await arun(self._succeed())

    def fail(self) -> None:
        """Say that the password was wrong, so that other attempts need not wait for this one.

        The response does that by itself, so you need this only on a WebSocket.
        """
        run(self._end_flight())

    async def afail(self) -> None:
        """The async version of `fail`."""
        await arun(self._end_flight())

    def _start(self) -> Steps[Decision]:
        visit, engine = self._visit, self._engine
        if not visit.is_decided and (first := visit._plan_first(self._request)):
            yield Step(visit._decide, visit._adecide, (first, self._request, True))
        if not (visit.decision and self._asked):
            return visit.decision
        # If this request has made an attempt already, that one has failed.
        notes = [_build_note(each.rule.name).name for each in self._asked]
        yield from settle(visit.decision, 0, notes, self._read_clock())
        for tries_left in reversed(range(round(_LONGEST_WAIT / _PAUSE))):
            parts, has_room, may_get_room = yield from self._look()
            if not has_room and may_get_room and tries_left:
                yield Step(visit.sleep, visit.asleep, (_PAUSE,))
                continue
            if has_room and parts:
                yield from self._begin_flight(parts)
            call = engine.planner.for_call(self._asked, None, None, self._request)
            arguments = (*call, self._read_clock(), None, False, True)
            decision: Decision = yield Step(engine.decide, engine.adecide, arguments)
            if decision:
                # It does not join the request, whose headers should speak of the app's own limits.
                self._charged, self._is_local = decision, decision.degraded
                yield from self._note_spelling(decision)
                return decision
            yield from self._end_flight()
            self._is_local = decision.degraded
            if not (has_room and decision.quotas):  # Otherwise another attempt took the room.
                break
        decision._visit_id = id(visit)  # So that the visit's end lets go of the request.
        join(decision, visit.decision)
        engine.reporter.report(decision)
        return decision

    def _look(self) -> Steps[tuple[Sequence[Part], bool, bool]]:
        """What to charge, whether it fits, and whether it would if all in flight succeeded."""
        yield from self._engine.refresh_controls(now := self._read_clock())
        plan, request, asked = self._engine.planner.for_call(self._asked, None, None, self._request)
        call = plan.prepare(request, now, None, asked)
        if not call._parts:
            return (), True, True
        notes = self._prepare_notes(call._parts)._batch
        keys = [*call._batch.keys, *notes.keys, self._familiar_key]
        changes = [*map(read_only, [*call._batch.changes, *notes.changes]), _IS_FAMILIAR]
        outcome = yield from self._apply(Batch(keys, changes, now))
        self._seen = outcome._read_states()
        names = [charge.rule.name for charge, _ in call._parts]
        # With no limit on the pair, a familiar address might have no limit at all.
        is_familiar = _IS_FAMILIAR.rule in outcome.refusing and PAIR in names
        if is_familiar and self._asked is not self._if_familiar:
            self._asked = self._if_familiar
            return (yield from self._look())
        counters = [each for each in outcome._list_counters() if isinstance(each, Counter)]
        used = {each.change.rule: each.used for each in counters}
        full = [each for each in counters if each.change.rule in names and each.refuses()]
        return (
            call._parts,
            not full,
            all(c.used - used[_build_note(c.change.rule).name] < c.change.limit for c in full),
        )

    def _prepare_notes(self, parts: Sequence[Part]) -> Decision:
        compile_, notes = self._engine.planner.charges.compile, []
        for charge, identity in parts:
            note = _build_note(charge.rule.name)
            notes.append((compile_(note, note.parsed.rates or (), 1), identity))
        call = _Notes(None, NOBODY, (), self._read_clock())
        call._store, call._styles = self._engine.store, self._engine.styles
        call._set_parts(notes)
        return call

    def _begin_flight(self, parts: Sequence[Part]) -> Steps[None]:
        call = self._in_flight = self._prepare_notes(parts)
        call._outcome = yield from self._apply(call._batch)
        call._degraded = self._is_local
        join(call, self._visit.decision)
        follow_up(call)

    def _end_flight(self) -> Steps[None]:
        if self._in_flight is not None:
            yield from settle(self._in_flight, 0, None, self._read_clock())

    def _note_spelling(self, decision: Decision) -> Steps[None]:
        if logs := _find_pair_logs(decision).values():
            longest = max(logs, key=lambda log: log.change.period)
            # A settlement, because that is entered at the very time that the pair's log gave it.
            entry = replace(build_settlement(longest, 2), rule="login:spelling")
            outcome = yield from self._apply(Batch([self._spelling_key], [entry], longest.now))
            self._seen |= outcome._read_states()

    def _succeed(self) -> Steps[None]:
        decision, self._charged = self._charged, None
        if decision is None:
            return
        now = self._read_clock()
        yield from settle(decision, 0, [ADDRESS, ACCOUNT], now)
        if logs := _find_pair_logs(decision):
            yield from self._swap(self._familiar_key, mark(now + _FAMILIAR_FOR), _FAMILIAR_FOR)
            # Whoever empties the note clears its failures, so none is ever cleared twice.
            spelling = yield from self._swap(self._spelling_key, *emptied(now))
            longest = max((log.change for log in logs.values()), key=lambda each: each.period)
            for time, units in SlidingLog(longest, spelling, now).list_entries():
                refunds = {
                    key: replace(build_settlement(log, 0), amount=-units, window=time)
                    for key, log in logs.items()
                }
                yield from self._apply(batch_of(refunds, now))
        yield from self._end_flight()

    def _swap(self, key: str, new: bytes, life: int) -> Steps[bytes | None]:
        """Replace a note, and return the state that it had."""
        state = self._seen.get(key)
        while True:
            swap = Change("swap", "", life, swap=(state, new))
            outcome = yield from self._apply(Batch([key], [swap], self._read_clock()))
            if outcome.admitted or outcome.before[0] == state:
                return state if outcome.admitted else None
            state = outcome.before[0]

    def _apply(self, batch: Batch) -> Steps[Outcome]:
        """Once the store has failed, the attempt keeps to this process's own counts."""
        store = self._engine.store
        outcome = None if self._is_local else (yield from store.amend(batch))
        self._is_local = outcome is None
        return outcome or store.local.apply(batch)

    def _read_clock(self) -> int:
        return round(self._visit.site.limiter.clock() * 1000)


class _Notes(Decision):
    """The notes of an attempt in flight. They join its request, whose response refunds them."""

    def _list_quotas(self, outcome: Outcome) -> dict[str, Quota]:
        return {}


@contextmanager
def _forbid_nesting() -> Iterator[None]:
    """A safelist may read a lazy user, who would then start to sign in again, without end."""
    if _is_starting.get():
        raise CircularLogin("a callback read the user, who has not finished signing in")
    token = _is_starting.set(True)
    try:
        yield
    finally:
        _is_starting.reset(token)


@cache
def _build_note(rule: str) -> Rule:
    """A rule that counts another's attempts in flight. Those of a killed worker soon fade."""
    return Rule(
        _PLENTY,
        _LONGEST_WAIT,
        name=f"{rule}:in-flight",
        algorithm="sliding-log",
        count_if=lambda status: False,
        dry_run=True,
    )


def _find_pair_logs(decision: Decision) -> dict[str, SlidingLog]:
    charged = decision._outcome._find_charged() if decision._outcome else {}
    return {
        key: counter
        for key, counter in charged.items()
        if counter.change.rule == PAIR and isinstance(counter, SlidingLog)
    }
