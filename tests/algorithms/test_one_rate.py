"""`advance` takes a shortcut for a batch of one rate, which must change nothing but the time."""

from operator import attrgetter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from throttle_core import Batch, Limiter, MemoryStore, Rule, advance
from throttle_core._counting.advance import ALGORITHMS, _advance_each

FIGURES = attrgetter("used", "remaining", "reset", "retry_at")
WAITS = st.sampled_from([0, 0, 1, 999, 1000, 60_000, -500, -5000]) | st.integers(0, 70_000)


class BothWays(MemoryStore):
    compared = 0

    def apply(self, whole):
        batch = Batch(whole.keys[-1:], whole.changes[-1:], whole.now)  # Without a log's seed.
        states = self.get(batch.keys, batch.now)
        short, long = advance(batch, states), _advance_each(batch, states)
        assert (short.admitted, list(short.writes)) == (long.admitted, list(long.writes))
        assert [*map(short.weigh, short.writes)] == [*map(long.weigh, long.writes)]
        figures = [FIGURES(each._find_tightest(not long.admitted)) for each in (short, long)]
        assert figures[0] == figures[1]
        self.compared += 1
        return super().apply(whole)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@given(st.integers(1, 12), st.lists(st.tuples(WAITS, st.integers(1, 3)), min_size=1, max_size=30))
def test_the_shortcut_gives_what_the_long_way_gives(algorithm, limit, steps):
    store, now = BothWays(), 1_800_000_000_000
    rule = Rule(f"{limit}/minute", name="job", algorithm=algorithm)
    limiter = Limiter(store=store, clock=lambda: now / 1000, on_store_error="deny")
    for wait, cost in steps:
        now += wait
        assert not limiter.hit(rule, "ann", cost=cost).degraded
    assert store.compared
