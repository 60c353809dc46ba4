import pytest
import trustme

from ..support.processes import free_port
from ..support.redis_servers import RedisServer


@pytest.fixture(autouse=True)
def patient_by_default(monkeypatch):
    """A busy test machine must not pass for an outage. A test that needs a timeout sets one."""
    for module in "_settings", "_store":
        monkeypatch.setattr(f"throttle_redis.{module}.DEFAULT_TIMEOUT", 20)


@pytest.fixture
def server():
    """A Redis of this test's own, to break."""
    with RedisServer() as own:
        yield own


@pytest.fixture
def tls(tmp_path):
    """The port of a Redis that speaks TLS, and the file of the authority that vouches for it."""
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "s")
    config = [f"tls-{part}-file {tmp_path}/s" for part in ("cert", "key")]
    with RedisServer(f"tls-port {port}", "tls-auth-clients no", *config):
        yield port, str(ca)
