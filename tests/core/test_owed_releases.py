"""The queue in which a store keeps the slots that it must give back."""

from throttle_core import Batch, Change, advance
from throttle_core.serving import OwedReleases

TAKE = Change("spend-places", "slots", 60_000, 8, 1)
SPEND = Change("spend", "rate", 60_000, 100, 1)


def drain(owed):
    while owed:
        batch, until = owed.take()
        yield batch.keys, until


def test_it_keeps_each_release_of_slots_and_no_other_change():
    owed, batch = OwedReleases(), Batch(["a", "b", "rate"], [TAKE, TAKE, SPEND], 1000)
    owed.add(batch, until=5)
    assert not owed
    owed.add(advance(batch, [None] * 3).undo(), until=5)
    assert (owed.is_worth_trying(4), owed.is_worth_trying(5)) == (True, False)
    assert list(drain(owed)) == [(["a"], 5), (["b"], 5)]


def test_beyond_its_bound_the_oldest_release_is_lost():
    owed, release = OwedReleases(), advance(Batch(["a"], [TAKE], 1000), [None]).undo()
    for until in range(2001):
        owed.add(release, until)
    assert [until for _, until in drain(owed)] == list(range(1, 2001))
