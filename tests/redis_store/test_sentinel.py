"""A primary and a replica under Sentinel."""

import pytest
import redis
import redis.asyncio

from throttle_redis import RedisStore

from ..support.processes import free_port, wait_until
from ..support.redis_servers import RedisServer, sentinel_set
from ..support.sites import AsgiSite, WsgiSite
from .test_connecting import works


@pytest.fixture
def watched():
    """A Sentinel and its primary, each with a password of its own."""
    with (
        RedisServer(password="data") as primary,
        RedisServer(
            f"sentinel monitor limits 127.0.0.1 {primary.port} 1", sentinel=True, password="watch"
        ) as sentinel,
    ):
        yield primary, sentinel


def test_the_url_with_a_sentinel_that_is_down(watched):
    primary, sentinel = watched
    hosts = f"127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}"
    assert works(f"redis+sentinel://:data@{hosts}/limits/2?sentinel_password=watch")
    assert list(primary.admin.info("keyspace")) == ["db2"]


@pytest.mark.parametrize(
    ("ending", "said"),
    [("limits", "?sentinel_password="), ("other?sentinel_password=watch", "no service 'other'")],
)
def test_mistakes_are_named_in_the_log(watched, caplog, ending, said):
    assert not works(f"redis+sentinel://:data@127.0.0.1:{watched[1].port}/{ending}")
    assert said in caplog.text


@pytest.mark.parametrize("module", [redis, redis.asyncio])
def test_the_users_own_sentinel_client(watched, module):
    own = module.Sentinel([("127.0.0.1", watched[1].port)], sentinel_kwargs={"password": "watch"})
    assert works(RedisStore(own.master_for("limits", password="data")))


@pytest.mark.parametrize("how", ["killed", "demoted"])
def test_a_failover_keeps_the_counts(clock, how):
    with sentinel_set() as (primary, replica, sentinel):
        url = f"redis+sentinel://127.0.0.1:{sentinel.port}/limits"
        sites = [kind(limit="4/hour", store=url, clock=clock) for kind in (WsgiSite, AsgiSite)]
        assert [site.get().figures[1] for site in sites] == [3, 2]
        wait_until(replica.admin.keys, "replication")

        def promoted():
            return sentinel.admin.sentinel_master("limits")["port"] == replica.port

        if how == "killed":
            primary.kill()
            assert [site.statuses(5) for site in sites] == [[200] * 5] * 2
            wait_until(promoted, "the failover")
            clock.advance(1)
        else:
            sentinel.admin.sentinel_failover("limits")
            wait_until(promoted, "the failover")
            primary.admin.replicaof("127.0.0.1", replica.port)
        assert [site.get().figures[1] for site in sites] == [1, 0]
        sentinel.kill()
        assert [site.get().status for site in sites] == [429, 429]
        assert replica.keys_without_expiry() == []
        for site in sites:
            site.close()
