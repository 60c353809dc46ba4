"""Ways to watch a pacer from outside."""

import asyncio
import functools
import inspect

from throttle_outbound import WaitTimeout

from ..support.processes import wait_until


def on_fake_time(test):
    """Runs an async test on the loop that moves the fake clock instead of sleeping."""

    @functools.wraps(test)
    def run(fake_time_loop, **fixtures):
        fake_time_loop.run(asyncio.wait_for(test(**fixtures), 10_000))

    loop = inspect.Parameter("fake_time_loop", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    run.__signature__ = inspect.Signature([loop, *inspect.signature(test).parameters.values()])
    return run


def now():
    return round(asyncio.get_running_loop().time(), 2)


async def call(pacer, *key, lasts=0, after=0, **options):
    """When the call started, or the `WaitTimeout` with the time at which it came."""
    await asyncio.sleep(after)
    try:
        async with pacer.acquire(*key, **options):
            started = now()
            await asyncio.sleep(lasts)
    except WaitTimeout as error:
        return error.decision.reason, now()
    return started


def refusal(pacer, *key, **options):
    """What holds a call up right now, or None if it went."""
    try:
        with pacer.acquire(*key, timeout=0, **options):
            return None
    except WaitTimeout as error:
        return error.decision


def is_free(pacer):
    return refusal(pacer) is None


def wait_for_line(pacer, length):
    """Nothing public tells that a thread has begun to wait."""
    lines = pacer._gate._lines.get()._lines
    wait_until(lambda: sum(len(each.waiters) for each in lines.values()) == length, "the line")
