"""slowapi and fastapi-limiter."""

from collections import defaultdict

import pyrate_limiter
import pytest
import slowapi
from fastapi import Depends, FastAPI, HTTPException, Request, WebSocket
from fastapi.responses import JSONResponse
from fastapi.testclient import TestClient
from fastapi_limiter.depends import RateLimiter, WebSocketRateLimiter
from slowapi.errors import RateLimitExceeded
from slowapi.middleware import SlowAPIMiddleware
from slowapi.util import get_remote_address

from throttle_core import Rule
from throttle_fastapi import Refused, Throttle, charge, exempt, limit

from .clients import ANN, BOB, ONE_PASSES, THREE_PASS, TWO_PASS, Client

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:slowapi")


class Site(Client):
    def __init__(self):
        self.app = FastAPI()

    def add(self, path, *decorators, depends=None, sign_in=lambda: None):
        async def view(request: Request, page: int = 1, user=Depends(sign_in)):  # noqa: B008
            return "ok"

        view.__name__ = view.__qualname__ = path.split("/")[1]
        for decorator in reversed(decorators):
            view = decorator(view)
        dependencies = [Depends(depends)] if depends else []
        self.app.api_route(path, methods=["GET", "POST"], dependencies=dependencies)(view)
        return self

    def send(self, path, method, address, headers, data):
        client = TestClient(self.app, client=(address, 1), raise_server_exceptions=False)
        return client.request(method, path, headers=headers)


class Slow(Site):
    def __init__(self, **options):
        super().__init__()
        self.app.state.limiter = self.limiter = slowapi.Limiter(get_remote_address, **options)
        self.app.add_exception_handler(RateLimitExceeded, slowapi._rate_limit_exceeded_handler)
        self.app.add_middleware(SlowAPIMiddleware)
        self.limit = self.limiter.limit


class New(Site):
    def __init__(self, **options):
        super().__init__()
        self.limiter = Throttle(self.app, **options).limiter


def read_key(request):
    return request.headers.get("Key")


@pytest.mark.parametrize(
    ("theirs", "ours", "expected"),
    [
        ({"application_limits": ["1/minute"]}, {"limit": "1/minute"}, ONE_PASSES),
        ({"default_limits": ["1/minute"]}, {"per_view": "1/minute"}, TWO_PASS),
    ],
)
def test_slowapis_site_limits(theirs, ours, expected):
    for site in Slow(**theirs), New(**ours):
        assert site.add("/a").add("/b").statuses("/a", "/b", "/a") == expected


def test_slowapis_application_limits_skipped_a_limited_view():
    old, new = Slow(application_limits=["1/minute"]), New(limit="1/minute")
    assert old.add("/a", old.limit("2/minute")).statuses() == TWO_PASS
    assert new.add("/a", limit("2/minute")).statuses() == ONE_PASSES


def test_an_endpoint_needs_no_request():
    async def search():
        return "ok"

    with pytest.raises(Exception, match='No "request"'):
        Slow().limit("2/minute")(search)
    new = New()
    new.app.get("/a")(limit("2/minute")(search))
    assert new.statuses() == TWO_PASS


def test_slowapis_shared_limit_and_exempt():
    old, new = Slow(default_limits=["1/minute"]), New(per_view="1/minute")
    for path in "/a", "/b":
        old.add(path, old.limiter.shared_limit("2/minute", scope="both"))
        new.add(path, limit("2/minute", name="both"))
    for site in old.add("/c", old.limiter.exempt), new.add("/c", exempt):
        assert site.statuses("/a", "/b", "/a", "/c", "/c", "/c") == TWO_PASS + THREE_PASS


def test_slowapis_key_func_and_an_empty_key():
    old, new = Slow(), New()
    old.add("/a", old.limit("1/minute", key_func=read_key))
    new.add("/a", limit("1/minute", key=read_key))
    assert old.statuses_by("Key", *"xyx") == new.statuses_by("Key", *"xyx") == TWO_PASS
    assert (old.statuses(), new.statuses()) == (THREE_PASS, ONE_PASSES)


def test_slowapis_exempt_when():
    old, new = Slow(default_limits=["2/minute"]), New(per_view="2/minute")
    old.add("/a", old.limit("1/minute", exempt_when=lambda request: read_key(request) == "staff"))
    new.add("/a", limit("1/minute", when=lambda request: read_key(request) != "staff"))
    assert old.statuses() == new.statuses() == ONE_PASSES
    staff = {"Key": "staff"}
    assert (old.statuses(headers=staff), new.statuses(headers=staff)) == (THREE_PASS, TWO_PASS)


def test_slowapis_per_method():
    old, new = Slow(), New()
    old.add("/a", old.limit("1/minute", per_method=True))
    new.add("/a", limit("1/minute", methods="GET"), limit("1/minute", methods="POST"))
    for site in old, new:
        assert site.statuses() == site.statuses(method="POST") == ONE_PASSES


def test_slowapis_override_defaults():
    old, new = Slow(default_limits=["1/minute"]), New(per_view="1/minute")
    old.add("/a", old.limit("2/minute", override_defaults=False))
    new.add("/a", limit("2/minute", keep_per_view=True))
    assert old.statuses() == new.statuses() == ONE_PASSES


def test_slowapis_keyed_limit_adds_to_per_view():
    old, new = Slow(default_limits=["1/minute"]), New(per_view="1/minute")
    assert old.add("/a", old.limit("2/minute", key_func=lambda: "x")).statuses() == TWO_PASS
    assert new.add("/a", limit("2/minute", key=lambda request: "x")).statuses() == ONE_PASSES


def test_slowapis_strategy(clock):
    old, new = Slow(strategy="moving-window"), New(algorithm="moving-window", clock=clock)
    sites = old.add("/a", old.limit("2/minute")), new.add("/a", limit("2/minute"))
    for wait in 50, 11:
        assert [site().status_code for site in sites] == [200, 200]
        clock.advance(wait)
    assert old.statuses() == new.statuses() == ONE_PASSES


def test_slowapis_storage_uri_and_key_prefix(redis_url):
    olds = [Slow(storage_uri=redis_url, key_prefix=n, default_limits=["1/hour"]) for n in "xyx"]
    news = [New(store=f"{redis_url}?timeout=10", namespace=n, per_view="1/hour") for n in "xyx"]
    for sites in olds, news:
        assert [site.add("/a")().status_code for site in sites] == TWO_PASS
    for site in news:
        site.limiter.close()


@pytest.mark.parametrize(
    ("theirs", "policy", "before", "after"),
    [
        ("swallow_errors", "allow", [500] * 3, THREE_PASS),  # It then fails to find its headers.
        ("in_memory_fallback_enabled", "local", TWO_PASS, TWO_PASS),
    ],
)
def test_slowapis_store_is_down(dead_redis_url, theirs, policy, before, after):
    old = Slow(storage_uri=dead_redis_url, **{theirs: True})
    new = New(store=dead_redis_url, on_store_error=policy)
    assert new.add("/a", limit("2/minute")).statuses() == after
    assert old.add("/a", old.limit("2/minute")).statuses() == before
    new.limiter.close()


def test_slowapis_error_message_and_exception():
    old, new = Slow(), New()
    old.add("/a", old.limit("1/minute", error_message="Slow down"))()
    new.add("/a", limit("1/minute", message="Slow down"))()
    assert old().json() == {"error": "Rate limit exceeded: Slow down"}
    assert new().json()["detail"] == "Slow down"
    handled = New().add("/a", limit("1/minute"))
    handled.app.add_exception_handler(Refused, lambda request, error: JSONResponse({}, 418))
    assert handled.statuses() == [200, 418, 418]


def test_slowapi_checked_after_the_dependencies():
    def sign_in(request: Request):
        if not read_key(request):
            raise HTTPException(401)
        request.state.user = read_key(request)

    def user(request):
        return getattr(request.state, "user", None)

    old, after, before = Slow(), New(), New()
    old.add("/a", old.limit("1/minute", key_func=user), sign_in=sign_in)
    after.add("/a", limit("1/minute", key=user, after_dependencies=True), sign_in=sign_in)
    before.add("/a", limit("1/minute", key=user), sign_in=sign_in)
    for site in old, after:
        assert site.statuses() == [401] * 3
        assert site.statuses("/a?page=x", "/a?page=x", headers={"Key": "x"}) == [422] * 2
        assert site.statuses_by("Key", *"xyx") == TWO_PASS
    assert before.statuses_by("Key", *"xyx") == ONE_PASSES


def test_slowapi_counted_each_url():
    old, new, by_url = Slow(), New(), New()
    old.add("/a/{id}", old.limit("1/minute"))
    new.add("/a/{id}", limit("1/minute"))
    by_url.add("/a/{id}", limit("1/minute", key=lambda request: (request.address, request.path)))
    seen = [site.statuses("/a/1", "/a/2", "/a/1") for site in (old, by_url, new)]
    assert seen == [TWO_PASS, TWO_PASS, ONE_PASSES]


class BucketForEachKey(pyrate_limiter.BucketFactory):
    """Without a factory like this, fastapi-limiter's `identifier` has no effect."""

    def __init__(self, rate):
        self.by_key = defaultdict(lambda: pyrate_limiter.InMemoryBucket([rate]))

    def wrap_item(self, name, weight=1):
        return pyrate_limiter.RateItem(name, self.by_key[name].now(), weight)

    def get(self, item):
        return self.by_key[item.name]


@pytest.fixture
def per_hour():
    """Makes the pyrate-limiter that fastapi-limiter counts in. It reads a clock of its own."""
    made = []

    def make(count, counts_by_key=False):
        rate = pyrate_limiter.Rate(count, pyrate_limiter.Duration.HOUR)
        made.append(pyrate_limiter.Limiter(BucketForEachKey(rate) if counts_by_key else rate))
        return made[-1]

    yield make
    for limiter in made:
        limiter.close()


def test_fastapi_limiters_example(per_hour):
    old = Site().add("/a", depends=RateLimiter(per_hour(2)))
    assert old.statuses() == New().add("/a", depends=limit("2/hour")).statuses() == TWO_PASS


def test_fastapi_limiters_identifier(per_hour):
    async def identify(request: Request):
        return read_key(request)

    old = Site().add("/a", depends=RateLimiter(per_hour(1, counts_by_key=True), identify))
    new = New().add("/a", depends=limit("1/hour", key=Depends(identify)))
    assert old.statuses_by("Key", *"xyx") == new.statuses_by("Key", *"xyx") == TWO_PASS


def test_fastapi_limiter_had_one_counter_for_all_clients(per_hour):
    old = Site().add("/a", depends=RateLimiter(per_hour(1)))
    same = New().add("/a", depends=limit("1/hour", key=lambda request: "all"))
    new = New().add("/a", depends=limit("1/hour"))
    seen = [[site(address=n).status_code for n in (ANN, BOB, ANN)] for site in (old, same, new)]
    assert seen == [ONE_PASSES, ONE_PASSES, TWO_PASS]


def test_fastapi_limiters_callback(per_hour):
    async def refuse(request, response):
        raise HTTPException(418)

    old = Site().add("/a", depends=RateLimiter(per_hour(1), callback=refuse))
    new = New().add("/a", depends=limit("1/hour"))
    new.app.add_exception_handler(Refused, lambda request, error: JSONResponse({}, 418))
    assert old.statuses() == new.statuses() == [200, 418, 418]


def test_fastapi_limiters_websockets(per_hour):
    def talk(site, check, refusal):
        @site.app.websocket("/")
        async def echo(socket: WebSocket):
            await socket.accept()
            async for text in socket.iter_text():
                try:
                    await check(socket)
                except refusal:
                    text = "-"
                await socket.send_text(text)

        with TestClient(site.app).websocket_connect("/") as socket:
            return [socket.send_text(text) or socket.receive_text() for text in "abc"]

    rule = Rule("2/hour", name="messages")
    old = talk(Site(), WebSocketRateLimiter(per_hour(2)), HTTPException)
    assert old == talk(New(), lambda socket: charge(socket, rule), Refused) == ["a", "b", "-"]
