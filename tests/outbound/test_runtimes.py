"""Under gevent and Trio."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import trio

from throttle_core import ConfigError
from throttle_outbound.httpx import AsyncTransport

from ..support.processes import served
from .helpers import is_free


@pytest.mark.slow
@pytest.mark.parametrize("store", ["memory", "redis"])
def test_a_worker_that_gevent_patches_after_the_import(store, shared_redis):
    env = {"STORE": "memory://" if store == "memory" else shared_redis.url + "?timeout=10"}
    options = "-k", "gevent", "--preload"
    with (
        served("gunicorn", "tests.outbound.gevent_app:app", *options, env=env) as (url, output),
        httpx.Client(timeout=20, trust_env=False) as client,
        ThreadPoolExecutor(6) as threads,
    ):
        at_once = set(threads.map(lambda _: client.get(url).text, range(12)))
        assert at_once <= {"1", "2"}, output()
        assert "Traceback" not in output()


def test_on_trio_an_async_call_names_the_fix_and_the_fix_works(make_pacer):
    pacer = make_pacer("1 at once")
    network = httpx.MockTransport(lambda request: httpx.Response(200))

    async def main():
        with pytest.raises(ConfigError, match="need asyncio: on Trio"):
            async with pacer.acquire():
                pass
        with pytest.raises(ConfigError, match="need asyncio: on Trio"):
            await httpx.AsyncClient(transport=AsyncTransport(pacer, network)).get("http://a.test")
        assert await trio.to_thread.run_sync(pacer.acquire()(is_free), pacer) is False

    trio.run(main)
