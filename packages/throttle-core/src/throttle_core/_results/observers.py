"""Telling the app's `on_decision` callbacks, and the log, of a decision."""

from collections.abc import Callable, Sequence

from .._config import checks
from .._log import log
from .decision import Decision

Observer = Callable[[Decision], object]


def observers_option(option: object) -> list[Observer]:
    return [checks.callback("on_decision", each, "decision") for each in checks.several(option)]


def report(decision: Decision, observers: Sequence[Observer]) -> None:
    for name in decision.would_refuse:
        address = decision.request and decision.request.ip
        refused = f"a request from {address!r}" if address else "a call"
        log.warning("Dry run: rule %r would refuse %s.", name, refused)
    for observer in observers:
        try:
            checks.not_awaitable("on_decision", observer(decision))
        except Exception:
            log.exception("An on_decision callback raised; the decision stands.")
