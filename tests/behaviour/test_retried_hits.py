"""A caller that waits and tries again is not counted as refused until it gives up."""

import asyncio

import pytest

from throttle_core import Limiter


@pytest.mark.parametrize("is_async", [False, True])
def test_a_refusal_is_reported_only_when_its_caller_gives_up(clock, caplog, is_async):
    seen = []
    limiter = Limiter(limit="1/minute", clock=clock, on_decision=seen.append, log_refusals=True)

    def attempt():
        if is_async:
            return asyncio.run(limiter.ahit("default", "job", will_retry=True))
        return limiter.hit("default", "job", will_retry=True)

    allowed, refused = attempt(), attempt()
    assert (allowed.allowed, refused.allowed) == (True, False)
    assert (seen, caplog.text) == ([allowed], "")
    limiter.report(refused)
    assert seen == [allowed, refused]
    assert "refused reason=limited" in caplog.text
