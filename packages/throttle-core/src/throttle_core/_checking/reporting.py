"""Who is told of a decision: `on_decision`, the monitors, and the log, which is rate-limited."""

import json
import logging
from collections import deque
from collections.abc import Callable, Hashable
from urllib.parse import quote

from .._base.checks import callback, flag, not_awaitable, several
from .._base.errors import log
from .._base.processes import make_lock
from .decision import Decision

Observer = Callable[[Decision], object]

_QUIET_FOR = 10_000
_MOST_LINES_IN_THAT_TIME = 100
_LONGEST_TEXT = 200

_refusals = logging.getLogger("throttle.refusals")


class LogSampler:
    """Lets through one line for each subject in ten seconds, and a hundred in all."""

    def __init__(self) -> None:
        self._lock = make_lock()
        self._recent: deque[tuple[int, Hashable]] = deque()
        self._subjects: set[Hashable] = set()
        self._left_out = 0

    def admit(self, subject: Hashable, now: int) -> int | None:
        """If a line may be written, how many were left out since the last."""
        with self._lock.get():
            while self._recent and abs(now - self._recent[0][0]) >= _QUIET_FOR:
                self._subjects.discard(self._recent.popleft()[1])
            if subject in self._subjects or len(self._recent) >= _MOST_LINES_IN_THAT_TIME:
                self._left_out += 1
                return None
            self._recent.append((now, subject))
            self._subjects.add(subject)
            left_out, self._left_out = self._left_out, 0
            return left_out


class Reporter:
    """Tells the observers of a decision, and writes the refusal log and dry runs' warnings."""

    def __init__(self, on_decision: object, log_refusals: object) -> None:
        self.observers = [
            callback("on_decision", each, "decision") for each in several(on_decision)
        ]
        self._logs_refusals = flag("log_refusals", log_refusals)
        self._refusals, self._dry_runs = LogSampler(), LogSampler()
        if self._logs_refusals and not _refusals.level:
            # The log was asked for, so the root logger's level must not hide it.
            _refusals.setLevel(logging.INFO)

    def report(self, decision: Decision) -> None:
        if not decision._allowed or (decision._outcome and decision._outcome.refusing):
            self._write_log(decision, decision._now)
        for observer in self.observers:
            try:
                if (result := observer(decision)) is not None:
                    not_awaitable("on_decision", result)
            except Exception:
                log.exception(
                    "An on_decision callback or a monitor raised; the decision is unchanged."
                )

    def _write_log(self, decision: Decision, now: int) -> None:
        for rule in decision.would_refuse:
            if (left_out := self._dry_runs.admit((_identify(decision), rule), now)) is not None:
                address = decision.request and decision.request.ip
                refused = f"a request from {address!r}" if address else "a call"
                more = f" {left_out} more such lines were left out." if left_out else ""
                log.warning("Dry run: rule %r would refuse %s.%s", rule, refused, more)
        if self._logs_refusals and not decision:
            key = _find_shown_key(decision)
            left_out = self._refusals.admit((_identify(decision), decision.rule, key), now)
            if left_out is not None:
                # With no handler anywhere, Python prints warnings and drops the rest.
                level = logging.INFO if _refusals.hasHandlers() else logging.WARNING
                shown = "" if key is None else f" key={json.dumps(key)}"
                _refusals.log(level, "%s left_out=%d%s", _format_line(decision), left_out, shown)


def _identify(decision: Decision) -> Hashable:
    if request := decision.request:
        return request.address
    return hash(tuple(identity for _, identity in decision._parts))


def _find_shown_key(decision: Decision) -> str | None:
    """The key that was refused, if its rule has `show_key`."""
    rules = {charge.rule.name for charge, _ in decision._parts if charge.shows_key}
    if not rules or (rule := decision.rule) not in rules:
        return None
    refused = (quota for quota in decision.quotas if quota.refused and quota.rule == rule)
    return next((quota.client[:_LONGEST_TEXT] for quota in refused), None)


def _format_line(decision: Decision) -> str:
    """Nothing that a client chooses comes before its address, or can pass for another field."""
    request = decision.request
    fields = {
        "reason": decision.reason,
        "rule": _quoted(decision.rule),
        "address": _word(request.address if request else None),
        "method": _word(request.method if request else None),
        "path": _quoted(request.path if request else None),
        "wait": decision.retry_after or "-",
    }
    return "refused " + " ".join(f"{name}={value}" for name, value in fields.items())


def _quoted(text: str | None) -> str:
    return json.dumps(text[:_LONGEST_TEXT]) if text else "-"


def _word(text: str | None) -> str:
    return quote(text[:_LONGEST_TEXT], safe=":/", errors="replace") if text else "-"
