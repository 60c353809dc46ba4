"""A `Visit` under an adapter that is neither WSGI nor ASGI."""

from types import SimpleNamespace

import pytest

from throttle_core import ConfigError, RequestInfo
from throttle_core.views import Site, Visit, describe_request


@pytest.mark.parametrize("raw", [None, SimpleNamespace(body=""), {"body": ""}])
def test_raw_can_be_anything(raw):
    site, remaining = Site({"limit": "1 at once; 5/minute"}), []
    for _ in range(2):
        visit = Visit(site)
        assert visit.enter(RequestInfo(remote_addr="198.51.100.7", raw=raw))
        remaining.append(dict(visit.finish(200))["RateLimit-Remaining"])
        visit.release()
    assert remaining == ["4", "3"]


def test_describe_request_refuses_what_it_cannot_read_headers_from():
    with pytest.raises(ConfigError, match="build a RequestInfo"):
        describe_request(None, "GET", "/", None, "", {"type": "event", "headers": {}}, {})
