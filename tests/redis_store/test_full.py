"""A Redis that is up but full, which a client can bring about."""

import pytest

from throttle_core import StoreError
from throttle_redis import RedisStore

from ..postgres_store.calls import call_async, call_sync, spending


@pytest.mark.parametrize("call", [call_sync, call_async])
@pytest.mark.parametrize(
    ("setting", "is_full"),
    [("maxmemory", True), ("maxclients", True), ("min-replicas-to-write", False)],
)
def test_only_a_lack_of_memory_or_connections_is_full(server, call, setting, is_full):
    server.admin.config_set(setting, 1)
    store = RedisStore(server.url, timeout=10)
    with pytest.raises(StoreError) as raised:
        call(store, spending("a"))
    store.close()
    assert raised.value.full is is_full
