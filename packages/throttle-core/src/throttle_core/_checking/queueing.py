"""A call that waits for a slot: it tries, sleeps in the slot's line, and tries again.

Every attempt is all or none, so a waiter holds nothing and has spent nothing until it is admitted.
The app's callbacks run only once, and only the last attempt is reported.
"""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace
from functools import lru_cache

from .._base.lines import Waiter
from .._counting.advance import Outcome, advance
from .._counting.ban import Ban
from .._counting.batch import Change
from .._counting.counter import Counter
from .._counting.slots import Slots
from .._stores.protocol import Step, Steps
from .charges import Charge
from .decision import Decision, Part
from .engine import Engine


def wait_for_slots(
    engine: Engine,
    decision: Decision,
    waiter: Waiter,
    waiters_per_slot: int,
    clock: Callable[[], float],
    sleeps: tuple[Callable[..., object], Callable[..., Awaitable[object]]],
) -> Steps[Outcome | None]:
    """Make attempts at a prepared call, and return the store's answer to the last one.

    `sleeps` are a sync and an async function of the waiter and the seconds. They return True if the
    client has hung up.
    """
    lines, parts = engine.store.lines.get(), decision._parts
    max_delays = {
        key: charge.rule.parsed.max_delay
        for charge, keys in decision._list_keys()
        for key, change in zip(keys, charge.changes, strict=True)
        if change.at_once and charge.may_wait
    }
    if decision._failures or decision._never_fits():
        max_delays = {}
    try:
        while True:
            promised = [key for key in max_delays if lines.is_behind(key, waiter)]
            outcome = yield from _attempt(engine, decision, promised)
            full = _find_refusing(decision)
            if not full or not full.keys() <= max_delays.keys():
                return outcome
            # The smallest limit is the likeliest to be the client's own. Waiting there keeps one
            # client from filling a line that all share.
            key = min(full, key=lambda each: full[each].capacity)
            waiter.timeout = min(max_delays[each] for each in full) / 1000
            if waiter.find_time_left() <= 0:
                return outcome
            if waiter.line is None or waiter.line.key != key:
                waiter.wake()  # A release between the attempt and now has woken nobody.
            while lines.join(key, waiter, waiters_per_slot * full[key].capacity):
                if (yield Step(*sleeps, (waiter, waiter.plan_sleep()))):
                    return outcome
                if not lines.is_behind(key, waiter) or waiter.find_time_left() <= 0:
                    break
            else:
                return outcome
            waited = round((waiter.timeout - waiter.find_time_left()) * 1000)
            decision._now = round(clock() * 1000)
            decision._set_parts(
                [(_shorten(each, round(waiter.timeout * 1000), waited), who) for each, who in parts]
            )
    finally:
        lines.leave(waiter)


def _attempt(
    engine: Engine, decision: Decision, promised: Collection[str]
) -> Steps[Outcome | None]:
    """Charge the call, unless it needs slots that are promised to earlier waiters.

    Then the store is asked with a limit of 0 for those. It is still asked, because a rate may
    refuse the call at once, or start a ban.
    """
    if not promised:
        return (yield from engine.attempt(decision))
    parts = decision._parts
    decision._set_parts(closed := [_close(part, promised) for part in parts])
    outcome = yield from engine.attempt(decision)
    # An outage leaves out the rules that fail open.
    decision._set_parts([parts[closed.index(part)] for part in decision._parts])
    if decision._outcome is None:
        return None
    batch, states = decision._batch, [*decision._outcome.before]
    for number, key in enumerate(batch.keys):
        if key in promised:
            slots = Slots(batch.changes[number], states[number], batch.now)
            if not slots.refuses():  # Another process has released one since the last poll.
                engine.store.lines.get().wake_first(key)
                slots.spend(slots.change.capacity - slots.used)
                states[number] = slots.stored()[0]
    decision._outcome = advance(batch, states)
    return outcome and decision._outcome


def _close(part: Part, promised: Collection[str]) -> Part:
    charge, identity = part
    pairs = zip(charge.keys_for(identity), charge.changes, strict=True)
    changes = (_leave_no_room(each) if key in promised else each for key, each in pairs)
    return replace(charge, changes=tuple(changes)), identity


@lru_cache(maxsize=256)  # Stores key their caches by a change's identity.
def _leave_no_room(change: Change) -> Change:
    return replace(change.as_check(), limit=0)


def _shorten(charge: Charge, timeout: int, waited: int) -> Charge:
    """A rate may queue the call only for what the wait for a slot has left of `max_delay`."""
    own = charge.rule.parsed.max_delay
    left = max(min(own, max(own, timeout) - waited), 1)  # With 0 it would be no queue at all.
    changes = (replace(each, max_delay=left) if each.max_delay else each for each in charge.changes)
    return replace(charge, changes=tuple(changes))


def _find_refusing(decision: Decision) -> dict[str, Change]:
    if decision._outcome is None or decision._outcome.admitted:
        return {}
    return {
        key: each.change
        for key, each in zip(decision._batch.keys, decision._outcome._list_counters(), strict=True)
        if isinstance(each, Counter | Ban) and each.refuses() and not each.change.dry_run
    }
