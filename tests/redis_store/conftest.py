import pytest

from ..support.redis_servers import RedisServer


@pytest.fixture
def server():
    """A Redis of this test's own, to break."""
    with RedisServer() as own:
        yield own
