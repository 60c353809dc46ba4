"""The time that each limiter adds to a request, over the bare app."""

import gc
import random
from itertools import cycle, islice
from statistics import median

from django.test import override_settings

from .candidates import let_threads_end
from .cases import Case
from .tables import print_table

ROUNDS, REQUESTS = 21, 320


def run(cases: dict[str, Case]) -> dict[str, dict[str, float]]:
    added = {name: _measure(case) for name, case in cases.items()}
    rows = []
    for case, times in added.items():
        ours = times["throttle"]
        for peer in [name for name in times if name != "throttle"] or [""]:
            beside = [f"{peer}, {times[peer]:.1f} µs", f"{times[peer] / ours:.2f}"] if peer else []
            rows.append([case, f"{ours:.1f} µs", *beside])
    print_table(["Case", "throttle", "Beside", "That ÷ ours"], rows)
    return added


def _measure(case: Case) -> dict[str, float]:
    """Microseconds over the bare app of the same round, as the median of all rounds."""
    order, rounds = random.Random(0), []
    # Each candidate has the clients in turn, and goes on where its last round ended.
    coming = {name: cycle(case.clients) for name in case.apps}
    with override_settings(**case.django_settings):
        for _ in range(1 + ROUNDS):
            times = {}
            for name in order.sample(list(case.apps), len(case.apps)):
                gc.collect(1)  # Each pays for its own garbage.
                times[name] = case.call(name, list(islice(coming[name], REQUESTS)))
                let_threads_end()
            rounds.append(times)
    return {
        name: 1e6 * median(times[name] - times["bare"] for times in rounds[1:])
        for name in case.apps
        if name != "bare"
    }
