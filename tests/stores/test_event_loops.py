"""Every store finds its event loop in the same way."""

import asyncio
import sys

import pytest
import trio

from throttle_core import ConfigError, Limiter, Rule
from throttle_core.serving import find_loop

from ..support.processes import free_port


def test_a_loop_is_found_only_while_asyncio_runs_one(monkeypatch):
    async def look():
        return find_loop()

    with asyncio.Runner() as runner:
        assert runner.run(look()) is runner.get_loop()
        assert (find_loop(), trio.run(look)) == (None, None)
    monkeypatch.delitem(sys.modules, "asyncio")
    assert find_loop() is None


@pytest.mark.parametrize("name", ["Redis", "PostgreSQL", "SQLite"])
def test_under_trio_a_store_that_needs_asyncio_says_so(name, tmp_path):
    place = f"/{tmp_path}/a.db" if name == "SQLite" else f"127.0.0.1:{free_port()}"
    limiter = Limiter(store=f"{name.lower()}://{place}")
    with pytest.raises(ConfigError, match=f"the {name} store's async calls need asyncio, not Trio"):
        trio.run(limiter.ahit, Rule("1/second", name="api"), "ann")
