"""Vendors' real SDKs, which call only our vendor on loopback. `.ci/outbound.sh` runs this."""

import asyncio
import inspect

import anthropic
import httpx2
import openai
import pytest

from throttle_outbound import WaitTimeout
from throttle_outbound.httpx2 import AsyncTransport, Transport

from .helpers import is_free, refusal


@pytest.fixture
def pacer(make_pacer):
    return make_pacer("3/hour; 1 at once")


@pytest.fixture(params=[anthropic, openai], ids=["anthropic", "openai"])
def sdk(request):
    return request.param


@pytest.fixture(params=["sync", "async"])
def list_models(request, sdk, pacer, vendor):
    """Makes one call of the SDK. Its query tells the vendor how to answer."""
    options = {"base_url": vendor.url, "api_key": "made-up"}
    if request.param == "sync":
        http_client = httpx2.Client(transport=Transport(pacer, timeout=0))
        client = sdk.Client(http_client=http_client, **options)
    else:
        http_client = httpx2.AsyncClient(transport=AsyncTransport(pacer, timeout=0))
        client = sdk.AsyncClient(http_client=http_client, **options)

    async def finish(result):
        return await result if inspect.isawaitable(result) else result

    def call(query, retries=0):
        models = client.with_options(max_retries=retries).models
        return runner.run(finish(models.with_raw_response.list(extra_query=query)))

    with asyncio.Runner() as runner:
        yield call
        runner.run(finish(client.close()))


def test_calls_are_paced_and_a_timeout_reaches_the_caller(sdk, list_models, vendor):
    assert [list_models({}).status_code for _ in range(3)] == [200] * 3
    with pytest.raises(sdk.APIConnectionError if sdk is anthropic else WaitTimeout) as caught:
        list_models({})
    assert isinstance(caught.value.__cause__ or caught.value, WaitTimeout)
    assert len(vendor.arrivals) == 3


def test_the_sdks_own_retries_each_take_a_turn(sdk, list_models, pacer, vendor):
    with pytest.raises(sdk.InternalServerError):
        list_models({"status": 500, "retry-after-ms": 1}, retries=2)
    assert len(vendor.arrivals) == 3
    assert refusal(pacer).rule == "vendor"


def test_a_refusal_pauses_the_pacer(sdk, list_models, pacer, clock):
    with pytest.raises(sdk.RateLimitError):
        list_models({"status": 429, "retry-after-ms": 20_000})
    assert refusal(pacer).retry_after == 20
    clock.advance(20)
    assert is_free(pacer)
