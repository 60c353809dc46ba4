"""What follows a decision: calls join it, its charges are settled, and its request is answered.

Each settlement is made once, whichever threads ask, and the headers stay true afterwards.
"""

import weakref
from collections.abc import Collection, Container
from dataclasses import replace
from itertools import count

from .._base.checks import truth
from .._counting.advance import Outcome, advance, build_settlement
from .._counting.batch import Batch, Change, batch_of, read_only
from .._counting.counter import Counter
from .._http.headers import HeaderStyles
from .._http.response import HeaderPairs
from .._rules.rule import Rule
from .._stores.protocol import Steps, do_all
from .._stores.swaps import restore_manual_bans
from .charges import Charge
from .decision import Decision
from .leases import list_leases

# A WebSocket may join a call for each message, for days. The first few and the latest are kept,
# and any that still has a slot to release or a `count_if` to apply.
_MOST_JOINED = 100
_next_serial = count(1).__next__


def join(call: Decision, parent: Decision) -> None:
    """Make a call part of a request. If it was refused, its waits become the whole request's."""
    call._parent, joined = weakref.ref(parent), parent._joined
    call._serial = _next_serial()
    joined.append(call)
    if len(joined) > _MOST_JOINED:
        with call._store.lock.get():
            is_answered = parent._find_root()._is_answered
            for each in joined[max(_MOST_JOINED // 2, len(joined) - _MOST_JOINED) : -1]:
                if (is_answered or not each._awaits_status) and each.lease is None:
                    joined.remove(each)
                    break
    if not call._allowed and not (root := parent._find_root())._is_answered:
        root._refusal = call
        whole = call._outcome and _merge(root, call._now, expecting_429=True)
        call._whole_request = whole if whole and not whole.admitted else None


def join_late(call: Decision, parent: Decision) -> None:
    """Join a call that has been concluded already, and perhaps has joined an outer layer's."""
    if call._parent is not None and (outer := call._parent()) is not None:
        outer._joined.remove(call)
    join(call, parent)
    if call._allowed:
        follow_up(call)


def follow_up(call: Decision) -> None:
    """Note what is left to do for a call that was allowed: its `count_if`, and its slots."""
    call._awaits_status = any(charge.rule.count_if for charge, _ in call._parts)
    call._leases = list_leases(call)
    each: Decision | None = call
    while each is not None and (call._awaits_status or call._leases):
        each._has_follow_up = True
        if call._leases and each._on_lease is not None:
            each._on_lease()
        each = each._parent and each._parent()


def answer(decision: Decision, status: int, styles: HeaderStyles) -> HeaderPairs:
    """Note that the response has begun, and give the headers of the whole request."""
    decision._is_answered = True
    if not decision._allowed:
        return decision.headers
    root = decision if decision._parent is None else decision._find_root()
    if root._refusal is not None and status >= 400:
        headers = _render_refusal(root, root._refusal, styles)
    else:
        headers = root._render_figures(styles, True)
    return styles.add_custom(headers, decision.all_quotas) if styles.functions else headers


def settle(decision: Decision, cost: int, rules: Collection[str] | None, now: int) -> Steps[bool]:
    """With no `rules`, settle the decision's own charges. Otherwise each rule's latest open one."""
    wanted = _find_charged_rules(decision) if rules is None else set(rules)
    jobs = []
    for call in [decision] if rules is None else reversed(decision._list_calls()):
        if claimed := _claim(call, wanted):
            wanted -= claimed
            jobs.append(_amend(call, _build_settlements(call, claimed, cost, now), now))
    return bool(jobs) and (yield from do_all(jobs))


def apply_count_if(decision: Decision, status: int, now: int) -> Steps[None]:
    """Make the refunds and start the bans that `count_if` calls for."""
    for call in decision._list_calls():
        with call._store.lock.get():
            is_due, call._awaits_status = call._awaits_status, False
        if not is_due:
            continue
        charged, uncounted, bans = _find_charged(call), set(), dict[str, Change]()
        for charge, keys in call._list_keys():
            rule = charge.rule
            if not _counts(rule, status):
                uncounted.add(rule.name)
            elif (
                rule.count_if
                and rule.ban
                and any(charged[k].refuses() for k in keys if k in charged)
            ):
                # The store checks again: a parallel request may have been refunded since.
                ban, *others = charge.changes
                changes = replace(ban, period=rule.parsed.bans[0]), *map(read_only, others)
                bans.update(zip(keys, changes, strict=True))
        if amendments := _build_settlements(call, _claim(call, uncounted), 0, now) | bans:
            yield from _amend(call, amendments, now)


def _render_refusal(root: Decision, refusal: Decision, styles: HeaderStyles) -> HeaderPairs:
    """Each `count_if` has had its say by now, which may have changed the wait."""
    whole = refusal._outcome and _merge(root, refusal._now)
    if whole and not whole.admitted:
        return styles.render(whole._find_tightest(True), whole.batch.changes, whole.batch.now)
    return refusal._render_figures(styles, True)


def _merge(root: Decision, now: int, expecting_429: bool = False) -> Outcome | None:
    """What the same request would meet if it came again, as far as its own calls have shown."""
    changes: dict[tuple[object, str], Change] = {}
    states: dict[tuple[object, str], bytes | None] = {}
    for call in root._list_calls():
        if call._outcome is None:
            continue
        seen = call._later_states or call._outcome._read_states()
        left_out = _find_refunded_by_429(call) if expecting_429 and call._awaits_status else ()
        for key, change in zip(call._batch.keys, call._batch.changes, strict=True):
            states[counter := (call._store, key)] = seen[key]
            # By then it will have released its slots.
            if change.rule not in left_out and not (change.at_once and call._allowed):
                check = read_only(change)
                changes[counter] = _add_up(changes[counter], check) if counter in changes else check
    if not any(change.is_rate for change in changes.values()):
        return None
    question = Batch([key for _, key in changes], [*changes.values()], now)
    return advance(question, [*map(states.get, changes)])


def _add_up(earlier: Change, later: Change) -> Change:
    """A request that charges one counter twice needs room for both, if there can ever be that."""
    total = earlier.amount + later.amount
    return later if total > later.capacity else replace(later, amount=total)


def _amend(call: Decision, changes: dict[str, Change], now: int) -> Steps[bool]:
    apply = call._store.amend_locally if call._degraded else call._store.amend
    if (outcome := (yield from apply(batch_of(changes, now)))) is None:
        return False
    states = outcome._read_states() | (yield from restore_manual_bans(apply, outcome))
    if not all(change.dry_run for change in changes.values()):
        call._now = now
        for each in {call, *call._find_root()._list_calls()}:
            if each._outcome is not None and each._store is call._store:
                each._later_states = (each._later_states or each._outcome._read_states()) | states
        if call._report_thresholds and call._outcome:
            yield from call._report_thresholds(call, call._restate(call._outcome, now), changes)
    return not call._degraded


def _claim(call: Decision, rules: set[str]) -> set[str]:
    """Mark those of the rules as settled that the call charged and nobody has settled yet."""
    with call._store.lock.get():
        claimed = (_find_charged_rules(call) & rules) - call._settled
        call._settled |= claimed
    return claimed


def _build_settlements(
    call: Decision, rules: Container[str], cost: int, now: int
) -> dict[str, Change]:
    """The changes that replace the call's charges under these rules by `cost`."""
    charged, changes = _find_charged(call), {}
    for charge, keys in call._list_keys():
        if charge.rule.name not in rules:
            continue
        lifts_ban = not cost and _may_have_caused_a_ban(charge, now - call._batch.now)
        for key, change in zip(keys, charge.changes, strict=True):
            if key in charged:
                changes[key] = build_settlement(charged[key], cost)
            elif change.kind == "read" or (lifts_ban and not change.is_rate):
                changes[key] = replace(change, kind="unban") if change.kind == "ban" else change
    return changes


def _may_have_caused_a_ban(charge: Charge, age: int) -> bool:
    """With `count_if`, a ban that began while this charge was in flight took it for a failure.

    Once a period has passed the charge has faded, and any ban stands without it.
    """
    if not (charge.rule.count_if and charge.rule.ban):
        return False
    shortest = next(change for change in charge.changes if change.is_rate)
    return shortest.amount > 0 and age < shortest.period


def _find_refunded_by_429(call: Decision) -> set[str]:
    """The rules that this call used up, and that will have room again if it ends in a 429."""
    used_up = {each.change.rule for each in _find_charged(call).values() if each.refuses()}
    rules = [charge.rule for charge, _ in call._parts]
    return {rule.name for rule in rules if rule.name in used_up and not _counts(rule, 429)}


def _counts(rule: Rule, status: int) -> bool:
    return rule.count_if is None or truth(rule.count_if(status), "count_if", rule.name)


def _find_charged(call: Decision) -> dict[str, Counter]:
    """Slots are left out: they are held while the view runs, whatever the request comes to cost."""
    charged = call._outcome._find_charged() if call._outcome else {}
    return {key: counter for key, counter in charged.items() if not counter.change.at_once}


def _find_charged_rules(call: Decision) -> set[str]:
    return {counter.change.rule for counter in _find_charged(call).values()}
