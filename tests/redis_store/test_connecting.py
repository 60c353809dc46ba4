"""Each kind of URL, the user's own clients, and the stored format."""

import asyncio
import re

import pytest
import redis
import redis.asyncio

from throttle_core import ConfigError, Limiter, RequestInfo, Rule, header
from throttle_redis import RedisStore

from ..support.processes import ROOT, free_port
from ..support.redis_servers import RedisServer
from .test_load import reasons_from_200_threads


def works(store):
    """Sync and async calls reach one counter."""
    limiter = Limiter(limit="2/minute", store=store)
    limiter.clear()
    reasons = [limiter.hit("default", "a").reason, asyncio.run(limiter.ahit("default", "a")).reason]
    reasons.append(limiter.hit("default", "a").reason)
    limiter.close()
    return reasons == ["ok", "ok", "limited"]


def test_a_database_number_and_a_url_as_it_comes_from_a_file(server):
    assert works(f" REDIS://127.0.0.1:{server.port}/3?decode_responses=True&max_connections=1\r\n")
    assert list(server.admin.info("keyspace")) == ["db3"]


def test_a_unix_socket():
    with RedisServer("unixsocket redis.sock", password="p@ss/word") as server:
        assert works(f"unix://:p%40ss%2Fword@{server.folder}/redis.sock?db=1")
        assert list(server.admin.info("keyspace")) == ["db1"]


def test_the_documented_acl_is_enough(server):
    page = (ROOT / "docs/stores.md").read_text()
    server.admin.execute_command(*re.search(r"^ACL SETUSER .*", page, re.MULTILINE)[0].split())
    assert works(f"redis://throttle:secret@127.0.0.1:{server.port}")


def test_tls(tls, caplog):
    port, ca = tls
    for scheme in ("rediss", "valkeys"):
        assert works(f"{scheme}://127.0.0.1:{port}?ssl_ca_certs={ca}&timeout=10")
    assert works(RedisStore(redis.Redis("127.0.0.1", port, ssl=True, ssl_ca_certs=ca), timeout=10))
    assert not works(f"rediss://127.0.0.1:{port}?timeout=10")
    assert "CERTIFICATE_VERIFY_FAILED" in caplog.text


def test_200_threads_that_all_need_a_tls_handshake_admit_exactly_700(tls):
    limiter = Limiter(limit="700/hour", store="rediss://127.0.0.1:{}?ssl_ca_certs={}".format(*tls))
    assert reasons_from_200_threads(limiter) == {"ok": 700, "limited": 1300}
    limiter.close()


@pytest.mark.parametrize("kinds", ["s", "a", "sa"], ids=["sync", "async", "both"])
def test_the_users_own_clients(kinds):
    with RedisServer(password="secret") as server:
        settings = {"host": "127.0.0.1", "port": server.port, "db": 2, "password": "secret"}
        classes = [{"s": redis.Redis, "a": redis.asyncio.Redis}[kind] for kind in kinds]
        assert works(RedisStore(*(each(**settings, decode_responses=True) for each in classes)))
        assert list(server.admin.info("keyspace")) == ["db2"]


def test_a_connection_class_of_the_users_own_is_used_and_has_no_async_version(server):
    made = []

    class Watched(redis.Connection):
        def __init__(self, label, **settings):
            made.append(label)
            super().__init__(**settings)

    pool = redis.ConnectionPool(Watched, host="127.0.0.1", port=server.port, label="mine")
    limiter = Limiter(limit="1/minute", store=RedisStore(redis.Redis(connection_pool=pool)))
    assert (limiter.hit("default", "a").reason, made) == ("ok", ["mine"])
    limiter.close()
    with pytest.raises(ConfigError, match=re.escape("RedisStore(client, async_client)")):
        asyncio.run(limiter.ahit("default", "b"))


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("redis://:hunter2@cache:port", "bad host or port"),
        ("redis://:hunter2/x@cache", "write / as %2F"),
        ("redis://:hunter2#x@cache", "write / as %2F"),
        ("redis://:1?hunter2=x@cache", "write / as %2F"),
        ("redis://:hunter2@cache/limits", "ends in a database number"),
        ("redis://:hunter2@cache?timout=1", "unknown option 'timout'"),
        ("redis://:hunter2@cache?timeout=soon", "timeout"),
        ("redis://:hunter2@cache?timeout=0", "above 0"),
        ("redis://:hunter2@cache?ssl_cert_reqs=none", "start the URL with rediss://"),
        ("rediss://:hunter2@cache?ssl_cert_reqs=maybe", "bad option"),
        ("rediss://:hunter2@cache?ssl_keyfile=key.pem", "needs ssl_certfile"),
        ("rediss://:hunter2@cache?ssl_ca_certs=absent.pem", "there is no such file"),
        ("redis://:hunter2@a,b", "redis+cluster://"),
        ("redis+cluster://:hunter2@a,b/1", "only database 0"),
        ("redis+sentinel://:hunter2@a,b", "name the service"),
        ("unix://redis.sock", "full path"),
    ],
)
def test_a_bad_url_fails_at_creation_and_hides_its_password(url, message):
    with pytest.raises(ConfigError, match=re.escape(message)) as raised:
        Limiter(limit="1/s", store=url)
    assert "hunter2" not in str(raised.value)


def test_a_bare_client_is_told_to_go_in_a_store():
    with pytest.raises(ConfigError, match="goes inside RedisStore"):
        Limiter(limit="1/s", store=redis.Redis("127.0.0.1", free_port()))


# Written by format version 1. Every later release must read these as they are.
FORMAT_1 = {
    b"throttle:v1:{LhtHLVjLeuUx9sKu}:POST%20/login:60000": "c1 000001a3185e24c0 02 00",
    b"throttle:v1:{ip7ihgLR92hyUrMW}:api:3600000": (
        "c1 000001a318ca2d00 0000000000000100 0000000000000000"
    ),
    b"throttle:v1:{ip7ihgLR92hyUrMW}:api:ban": "f5 000001a31d82ac00",
}


@pytest.mark.parametrize("written_by", ["an earlier release", "this one"])
def test_format_1(server, written_by):
    rules = [
        Rule("5/minute", path="/login", methods="POST"),
        Rule("300/hour", name="api", key=header("X-Key"), cost=256, ban="1d"),
    ]
    login = RequestInfo("POST", "/login", "198.51.100.7")
    limiter = Limiter(rules=rules, store=server.url, clock=lambda: 1_800_000_000)
    stored = {key: bytes.fromhex(state) for key, state in FORMAT_1.items()}
    if written_by == "this one":
        for _ in range(2):
            limiter.hit("POST /login", login)
            limiter.hit("api", "s3cret")
        assert {key: server.admin.get(key) for key in server.admin.keys()} == stored
    else:
        server.admin.mset(stored)
    assert limiter.hit("POST /login", login).remaining == 2
    assert limiter.hit("api", "s3cret").retry_after == 86400
    assert limiter.peek(Rule("300/hour", name="api"), "s3cret").remaining == 44
    limiter.close()
