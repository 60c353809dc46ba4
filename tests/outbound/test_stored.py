"""What release 0.3's pacers stored still counts."""

from throttle_core import Batch, Change

from .helpers import is_free, refusal

PREFIX = "throttle:v1:{8glWqPgAImRTLdd6}:"
# Written by 0.3 at the time of the tests' clock: a call of cost 2 under way, and a pause of 600 s.
STATES = {
    "vendor:3600000:log": "f6 000001a318933e80 000001a3185c5000 0000000000000002",
    "vendor%3Aslots:places": "fa 000001a3185d3a60 000001a3185d3a60 0001",
    "vendor%3Apause:ban": "f5 000001a3186577c0",
}


def test_counts_slots_and_pauses(make_pacer, store, clock):
    for key, state in STATES.items():
        write = Change("swap", "", 3_600_000, swap=(None, bytes.fromhex(state)))
        store.apply(Batch([PREFIX + key], [write], round(clock() * 1000)))
    pacer = make_pacer("3/hour; 2 at once")
    paused = refusal(pacer)
    left = {quota.rule: quota.remaining for quota in paused.quotas}
    assert (paused.retry_after, left["vendor"], left["vendor:slots"]) == (600, 1, 1)
    clock.advance(600)
    assert [is_free(pacer), is_free(pacer)] == [True, False]
