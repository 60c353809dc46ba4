"""Every setting of the user's client or URL is kept, or refused in words."""

import re
import ssl
import traceback

import fakeredis
import pytest
import redis
import redis.asyncio
import trustme
from redis.credentials import CredentialProvider

from throttle_core import ConfigError, Limiter, StoreError
from throttle_redis import RedisStore
from throttle_redis._dialer import STANDARD, kept_settings, parameters

from ..postgres_store.calls import call_async, call_sync, spending
from ..support.processes import free_port
from ..support.redis_servers import RedisServer
from .test_connecting import works

LEFT_OUT_ON_PURPOSE = """
    self kwargs host port path parser parser_class encoder_class command_packer decode_responses
    protocol legacy_responses socket_read_size socket_timeout socket_connect_timeout retry
    retry_on_error retry_on_timeout health_check_interval lib_name lib_version driver_info
    event_dispatcher himport_registry maint_notifications_config maint_notifications_pool_handler
    maintenance_notification_hash maintenance_state oss_cluster_maint_notifications_handler
    orig_host_address orig_socket_connect_timeout orig_socket_timeout
"""


@pytest.mark.parametrize("kind", STANDARD)
def test_each_of_redis_pys_options_has_been_thought_of(kind):
    """A new release of redis-py with a new option fails this, until somebody has decided."""
    options = dict.fromkeys(parameters(kind))
    assert options.keys() - kept_settings(kind, options).keys() <= set(LEFT_OUT_ON_PURPOSE.split())


@pytest.mark.parametrize("module", [redis, redis.asyncio])
@pytest.mark.parametrize("none", [None, "none", ssl.CERT_NONE])
def test_a_self_signed_server_when_told_not_to_check(tls, module, none):
    client = module.Redis(host="127.0.0.1", port=tls[0], ssl=True, ssl_cert_reqs=none)
    assert works(RedisStore(client, timeout=10))


def test_tls_options_in_a_url(tls):
    port, ca = tls
    assert works(f"rediss://127.0.0.1:{port}?ssl_cert_reqs=none&timeout=10")
    options = f"ssl_ca_certs={ca}&ssl_validate_ocsp=false&timeout=10"
    if "ssl_min_version" in parameters(redis.SSLConnection):
        options += "&ssl_min_version=771"
    assert works(f"rediss://localhost:{port}?{options}&ssl_check_hostname=false")
    assert not works(f"rediss://localhost:{port}?{options}")


def test_a_key_with_a_password_works_or_is_a_named_outage(tmp_path, tls, caplog):
    certificate = trustme.CA().issue_cert("client")
    certificate.private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "client.pem")
    options = {"ssl_ca_certs": tls[1], "ssl_certfile": str(pem), "ssl_password": "unused"}
    store = RedisStore(redis.Redis("127.0.0.1", tls[0], ssl=True, **options), timeout=10)
    is_lacking = "ssl_password" not in parameters(redis.asyncio.SSLConnection)
    assert works(store) != is_lacking
    assert ("has ssl_password in sync code only" in caplog.text) == is_lacking


def test_a_password_in_another_encoding(server):
    server.admin.execute_command("ACL", "SETUSER", "ann", "on", b">caf\xe9", "~*", "+@all")
    settings = {"username": "ann", "password": "café", "encoding": "latin-1"}
    assert works(RedisStore(redis.Redis("127.0.0.1", server.port, **settings)))


def test_an_address_in_the_query(server):
    assert works(f"redis://?host=127.0.0.1&port={server.port}&db=4")
    assert list(server.admin.info("keyspace")) == ["db4"]


@pytest.mark.parametrize("call", [call_sync, call_async])
def test_a_password_that_the_server_quotes_back_is_hidden(call):
    with RedisServer('rename-command AUTH ""') as server:
        store = RedisStore(redis.Redis("127.0.0.1", server.port, password="hunter2"))
        with pytest.raises(StoreError, match="unknown command 'AUTH'") as raised:
            call(store, spending("a"))
    assert "hunter2" not in "".join(traceback.format_exception(raised.value)) + repr(store)


def test_a_class_that_takes_any_keywords_gets_its_own(server):
    seen = []

    class Tagged(redis.Connection):
        def __init__(self, **settings):
            seen.append(settings.pop("tag"))
            super().__init__(**settings)

    pool = redis.ConnectionPool(Tagged, host="127.0.0.1", port=server.port, tag="mine")
    limiter = Limiter(limit="1/s", store=RedisStore(redis.Redis(connection_pool=pool)))
    assert (limiter.hit("default", "a").reason, seen) == ("ok", ["mine"])
    limiter.close()


def test_a_cluster_clients_connect_function_is_called(shared_cluster):
    called = []
    with redis.RedisCluster.from_url(
        shared_cluster[0].url, redis_connect_func=called.append
    ) as client:
        limiter = Limiter(limit="1/s", store=RedisStore(client, timeout=10))
        called.clear()
        assert (limiter.peek("default", "a").degraded, bool(called)) == (False, True)
        limiter.close()


@pytest.mark.skipif(redis.VERSION < (6,), reason="this redis-py has no force_master_ip")
@pytest.mark.parametrize("module", [redis, redis.asyncio])
def test_force_master_ip(server, module):
    # Nothing listens at the address that this Sentinel gives.
    with RedisServer(
        f"sentinel monitor limits 127.0.0.2 {server.port} 1", sentinel=True
    ) as sentinel:
        own = module.Sentinel([("127.0.0.1", sentinel.port)], force_master_ip="127.0.0.1")
        assert works(RedisStore(own.master_for("limits")))


@pytest.mark.parametrize(
    "error", [RuntimeError("no token"), KeyError("no token"), StopIteration("no token")]
)
def test_a_credential_provider_that_raises_is_an_outage(open_site, server, caplog, error):
    class Broken(CredentialProvider):
        def get_credentials(self):
            raise error

        async def get_credentials_async(self):
            raise error if not isinstance(error, StopIteration) else ValueError("no token")

    client = redis.Redis("127.0.0.1", server.port, credential_provider=Broken())
    site = open_site(limit="1/minute", store=RedisStore(client))
    assert (site.statuses(2), "no token" in caplog.text) == ([200, 200], True)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (fakeredis.FakeRedis, 'use "memory://"'),
        (fakeredis.FakeAsyncRedis, 'use "memory://"'),
        (lambda: redis.Redis(ssl=True, ssl_cert_reqs="maybe"), "bad option"),
        (lambda: redis.Redis(ssl=True, ssl_ca_path="/no/such"), "there is no such file"),
        (lambda: redis.Redis(ssl=True, ssl_validate_ocsp_stapled=True), "install redis[ocsp]"),
        (lambda: redis.Redis(password="a", credential_provider=CredentialProvider()), "bad option"),
        (lambda: "rediss://a?ssl_validate_ocsp=1&ssl_validate_ocsp_stapled=1", "drop one"),
        (lambda: "rediss://a?socket_type=new", "bad option"),
        (lambda: "redis://a?credential_provider=vault", "a URL cannot hold"),
        (lambda: "redis://a?throttle_timeout=soon", "use seconds"),
        (lambda: f"redis://?port={free_port()}x", "bad host or port"),
    ],
)
def test_what_can_be_known_at_set_up_is_refused_there(make, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        RedisStore(make())
