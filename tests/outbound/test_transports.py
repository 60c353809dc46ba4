"""httpx and httpx2, sync and async, and requests, against a vendor on loopback."""

import asyncio
import copy
import gc
import pickle
from contextlib import contextmanager
from email.utils import formatdate
from importlib import import_module
from types import SimpleNamespace
from urllib.parse import urlencode

import httpx
import httpx2
import pytest
import requests
from urllib3 import Retry

from throttle_core import ConfigError
from throttle_outbound import WaitTimeout
from throttle_outbound.httpx import AsyncTransport, Transport
from throttle_outbound.requests import Adapter

from ..support.loops import until
from ..support.processes import wait_until
from .helpers import is_free, refusal
from .vendor import open_client

NOW = 1_800_000_000
NOT_GZIP = "/?Content-Encoding=gzip&Content-Length=50000"
FAILURES = (httpx.HTTPError, httpx2.HTTPError, requests.RequestException)


@contextmanager
def open_calls(library, pacer, url):
    """The same few calls in each library's words."""
    name, _, is_async = library.partition("-")
    module = import_module(name)
    if is_async:
        transport = import_module(f"throttle_outbound.{name}").AsyncTransport(pacer, timeout=0)
        client = module.AsyncClient(transport=transport, follow_redirects=True, base_url=url)

        async def read_one(response):
            async for _ in response.aiter_bytes():
                break

        with asyncio.Runner() as runner:
            run = runner.run
            yield SimpleNamespace(
                send=lambda method, path, **kw: run(client.request(method, path, **kw)),
                stream=lambda path: run(
                    client.send(client.build_request("GET", path), stream=True)
                ),
                read=lambda response: run(response.aread()),
                read_one=lambda response: run(read_one(response)),
                close=lambda response: run(response.aclose()),
                wait_until=lambda condition: run(until(condition)),
            )
            run(client.aclose())
        return
    with open_client(library, pacer, timeout=0) as client:
        calls = SimpleNamespace(
            send=lambda method, path, **kw: client.request(method, url + path, **kw),
            stream=lambda path: client.get(url + path, stream=True),
            read=lambda response: response.content,
            read_one=lambda response: next(response.iter_content(None)),
            close=lambda response: response.close(),
            wait_until=lambda condition: wait_until(condition, "the release"),
        )
        if library != "requests":
            calls.stream = lambda path: client.send(
                client.build_request("GET", url + path), stream=True
            )
            calls.read, calls.read_one = module.Response.read, lambda each: next(each.iter_bytes())
        yield calls


@pytest.fixture
def pacer(make_pacer):
    return make_pacer("1000/hour; 1 at once")


@pytest.fixture(params=["httpx", "httpx-async", "httpx2", "httpx2-async", "requests"])
def library(request):
    return request.param


@pytest.fixture
def calls(library, pacer, vendor):
    with open_calls(library, pacer, vendor.url) as calls:
        yield calls


@pytest.fixture
def no_automatic_collection():
    gc.disable()
    yield
    gc.enable()


def test_every_request_acquires_redirects_too(calls, pacer, vendor):
    redirect = "/?status=302&Content-Length=0&Location=/"
    kept = [calls.send("GET", redirect), calls.send("HEAD", "/")]
    assert [each.text for each in kept] == ["hello", ""]
    assert len(vendor.arrivals) == 3
    assert refusal(pacer, cost=997) is None
    with pytest.raises(WaitTimeout):
        calls.send("GET", "/")
    assert len(vendor.arrivals) == 3


@pytest.mark.parametrize("path", ["/silent", "/stream", "/broken", NOT_GZIP])
def test_a_timeout_or_an_error_leaves_no_slot_held(calls, pacer, path):
    with pytest.raises(FAILURES) as kept:
        calls.send("GET", path, timeout=0.05)
    assert kept.value
    calls.wait_until(lambda: is_free(pacer))


@pytest.mark.parametrize(("path", "end"), [("/", "read"), ("/stream", "close")])
def test_a_stream_holds_its_slot_until_it_is_read_or_closed(calls, pacer, path, end):
    response = calls.stream(path)
    assert not is_free(pacer)
    getattr(calls, end)(response)
    with pacer.acquire(timeout=0):
        calls.close(response)
        assert not is_free(pacer)


def test_a_stream_that_breaks_releases_its_slot(calls, pacer):
    response = calls.stream("/broken")
    with pytest.raises(FAILURES):
        calls.read(response)
    assert is_free(pacer)


def test_a_stream_that_is_left_half_read_releases_its_slot(calls, pacer, no_automatic_collection):
    response = calls.stream("/stream")
    calls.read_one(response)
    calls.wait_until(lambda: is_free(pacer))
    calls.close(response)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_stream_that_is_dropped_releases_its_slot_when_it_is_freed(calls, pacer):
    response = calls.stream("/stream")
    assert not is_free(pacer)
    del response
    gc.collect()
    calls.wait_until(lambda: is_free(pacer))


@pytest.mark.parametrize("library", ["httpx", "httpx-async"])
def test_a_stream_that_goes_unread_for_a_lease_loses_its_slot(library, make_pacer, vendor, caplog):
    pacer = make_pacer("1 at once", lease=0.06)  # The clock stands still, so no lease runs out.
    with open_calls(library, pacer, vendor.url) as calls:
        response = calls.stream("/")
        calls.wait_until(lambda: is_free(pacer))
        assert "gone unread for 0.06 s" in caplog.text
        assert calls.read(response) == b"hello"


def test_a_stream_keeps_its_slot_while_its_reader_waits_for_the_vendor(
    make_pacer, store, monkeypatch
):
    time = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr("throttle_outbound._holds.time", time)
    monkeypatch.setattr("throttle_outbound._transports.time", time)
    pacer = make_pacer("1 at once", lease=0.06)

    def answer_slowly():
        for chunk in b"a", b"b":
            before, later = store.calls, time.monotonic() + 60
            time.monotonic = lambda: later  # noqa: B023
            wait_until(lambda: store.calls > before, "a renewal")  # noqa: B023
            assert not is_free(pacer)
            yield chunk

    inner = httpx.MockTransport(lambda request: httpx.Response(200, content=answer_slowly()))
    assert httpx.Client(transport=Transport(pacer, inner)).get("http://vendor.test").text == "ab"
    assert is_free(pacer)


@pytest.mark.parametrize("path", ["/silent", "/stream"])
def test_a_cancelled_request_leaves_no_slot_held(pacer, vendor, path):
    async def main():
        async with httpx.AsyncClient(transport=AsyncTransport(pacer)) as client:
            task = asyncio.create_task(client.get(vendor.url + path))
            await until(lambda: vendor.arrivals)
            assert not is_free(pacer)
            task.cancel()
            await asyncio.wait([task])
            assert is_free(pacer)

    asyncio.run(main())


@pytest.mark.parametrize("status", [429, 503])
def test_one_workers_refusal_pauses_them_all(calls, make_pacer, status):
    response = calls.send("GET", f"/?status={status}&retry-after=30")
    assert (response.status_code, response.text) == (status, "hello")
    assert response.headers["Retry-After"] == "30"
    assert refusal(make_pacer("1000/hour; 1 at once")).retry_after == 30


def test_a_date_pauses_too(calls, pacer):
    calls.send("GET", "/?" + urlencode({"status": 429, "Retry-After": formatdate(NOW + 45)}))
    assert refusal(pacer).retry_after == 45


@pytest.mark.parametrize(
    ("status", "headers", "pause"),
    [
        (429, {"Retry-After": " 7 "}, 7),
        (429, {"Retry-After": "1.5"}, 2),
        (429, {"Retry-After": "86400"}, 3600),
        (429, {"Retry-After": "9" * 5000}, 3600),
        (429, {"Retry-After": "Fri, 15 Jan 2027 08:01:00 GMT"}, 60),
        (429, {"Retry-After": "Friday, 15-Jan-27 08:01:00 GMT"}, 60),
        (429, {"Retry-After": "Fri Jan 15 08:01:00 2027"}, 60),
        (429, {"Retry-After": "Fri, 31 Dec 9999 23:59:59 GMT"}, 3600),
        (429, {"Retry-After": formatdate(NOW - 80), "Date": formatdate(NOW - 100)}, 20),
        (429, {"Retry-After": formatdate(NOW + 9), "Date": "today"}, 9),
        (429, {"Retry-After": formatdate(NOW - 1)}, None),
        (429, {"Retry-After": "Fri, 45 Jan 2027 08:01:00 GMT"}, None),
        *((429, {"Retry-After": text}, None) for text in ["", "0", "-5", "soon", "inf", "nan"]),
        (429, {}, None),
        (200, {"Retry-After": "7"}, None),
        (500, {"Retry-After": "7"}, None),
        (403, {"Retry-After": "7"}, 7),
        (403, {"X-RateLimit-Remaining": "5", "X-RateLimit-Reset": "7"}, None),
        (429, {"retry-after-ms": "2500", "Retry-After": "9"}, 3),
        (429, {"retry-after-ms": "soon", "Retry-After": "9"}, 9),
        (429, {"Retry-After": "9", "RateLimit": '"day";r=0;t=500'}, 9),
        (429, {"Retry-After": "soon", "RateLimit": '"day";r=0;t=500'}, 500),
        *(
            (status, {f"{prefix}-Remaining": "0", f"{prefix}-Reset": reset}, 40)
            for status, prefix, reset in [
                (200, "RateLimit", "40"),
                (200, "x-ratelimit", " 39.5 "),
                (403, "X-RateLimit", str(NOW + 40)),
                (429, "X-Rate-Limit", str((NOW + 40) * 1000)),
                (200, "X-RateLimit", "2027-01-15T08:00:40Z"),
                (200, "X-RateLimit", formatdate(NOW + 40, usegmt=True)),
            ]
        ),
        *(
            (200, {"X-RateLimit-Remaining": left, "X-RateLimit-Reset": reset, **more}, pause)
            for left, reset, more, pause in [
                ("0.0", "40", {}, 40),
                ("0, 1999", "1, 90000", {}, 1),
                ("0", str(NOW - 80), {"Date": formatdate(NOW - 100)}, 20),
                ("0", str(NOW + 90_000), {}, 3600),
                ("0", str(NOW - 1), {}, None),
                ("0", "40", {"Age": "5"}, None),
                ("0", "soon", {}, None),
                ("", "40", {}, None),
                ("-1", "40", {}, None),
            ]
        ),
        (200, {"RateLimit": "limit=100, remaining=0, reset=17"}, 17),
        (200, {"RateLimit": "limit=100, remaining=1, reset=17"}, None),
        (200, {"RateLimit": '"a";r=0;t=17, "b"; t=30; r=0, "c";r=9;t=900'}, 30),
        (200, {"RateLimit": '"a;r=0;t=9,";r=5;t=17'}, None),
        (200, {"RateLimit": '"at once";r=0'}, None),
    ],
)
def test_which_responses_ask_for_a_pause(pacer, status, headers, pause):
    inner = httpx.MockTransport(lambda request: httpx.Response(status, headers=headers))
    response = Transport(pacer, inner).handle_request(httpx.Request("GET", "http://vendor.test"))
    assert response.status_code == status
    assert getattr(refusal(pacer), "retry_after", None) == pause


def test_an_async_response_that_arrives_read_holds_no_slot(pacer):
    transport = AsyncTransport(pacer, httpx.MockTransport(lambda request: httpx.Response(204)))
    response = asyncio.run(httpx.AsyncClient(transport=transport).get("http://vendor.test"))
    assert (response.status_code, is_free(pacer)) == (204, True)


def test_retries_that_would_go_round_the_pacer_are_refused_when_they_are_set(pacer, vendor):
    with open_client("requests", pacer) as session:
        adapter = session.get_adapter(vendor.url)
        for retries in 3, Retry(3, status_forcelist=[429]), Retry(None, connect=2):
            with pytest.raises(ConfigError, match="not paced"):
                adapter.max_retries = retries
        adapter.max_retries = 0
        assert session.get(vendor.url + "/?status=429&Retry-After=1").status_code == 429
    assert len(vendor.arrivals) == 1


def test_the_other_librarys_transport_names_the_right_one(pacer, vendor):
    with pytest.raises(ConfigError, match=r"transport of throttle_outbound\.httpx2"):
        httpx2.Client(transport=Transport(pacer)).get(vendor.url)
    assert vendor.arrivals == []


def test_the_adapter_takes_the_pools_options_but_no_retries(pacer):
    adapter = Adapter(pacer, pool_maxsize=50, pool_block=True)
    assert adapter.poolmanager.connection_pool_kw == {"maxsize": 50, "block": True}
    with pytest.raises(ConfigError, match="not paced"):
        Adapter(pacer, max_retries=3)


def test_a_copy_of_a_session_shares_its_pacer(make_pacer, vendor):
    with open_client("requests", make_pacer("2/hour"), timeout=0) as session:
        with copy.deepcopy(session) as copied:
            assert session.get(vendor.url).text == copied.get(vendor.url).text == "hello"
            with pytest.raises(WaitTimeout):
                copied.get(vendor.url)
        with pytest.raises(TypeError, match="pacer 'vendor' cannot be pickled"):
            pickle.dumps(session)
