import pytest
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient

from examples import fastapi_login


@pytest.fixture
def client():
    fastapi_login.limiter.clear()
    with TestClient(fastapi_login.app) as client:
        yield client


def shout(client, key="", words=1):
    return client.post("/shout", json={"text": "hey " * words}, headers={"X-API-Key": key})


@pytest.mark.parametrize(
    ("key", "passed"), [("", 3), ("made-up", 3), ("free-key", 10), ("pro-key", 12)]
)
def test_each_plan_has_its_rate(client, key, passed):
    assert [shout(client, key).status_code for _ in range(12)].count(200) == passed


def test_anonymous_callers_are_limited_by_address(client):
    assert [shout(client, key=str(number)).status_code for number in range(4)][-1] == 429
    assert shout(TestClient(fastapi_login.app, client=("203.0.113.1", 1))).status_code == 200


def test_tokens_are_settled_to_their_true_cost(client):
    headers = shout(client, "free-key", words=995).headers
    assert (headers["RateLimit-Limit"], headers["RateLimit-Remaining"]) == ("1000", "5")
    refused = shout(client, "free-key")
    assert (refused.status_code, int(refused.headers["Retry-After"]) > 86300) == (429, True)
    assert fastapi_login.limiter.peek(fastapi_login.PLANS["free"][0], 1).remaining == 9


def test_only_failed_logins_count(client):
    passwords = ["a", "correct horse", *"bcdef", "correct horse"]
    forms = [{"email": "User@example.com", "password": each} for each in passwords]
    statuses = [client.post("/login", data=form).status_code for form in forms]
    assert statuses == [401, 200, *[401] * 5, 429]


def test_health_is_exempt(client):
    fastapi_login.limiter.hit("default", "testclient", cost=600)
    assert [client.get(path).status_code for path in ("/health", "/metrics")] == [200, 429]


def test_prometheus_counts_refusals(client):
    def refusals():
        return sum(
            sample.value
            for family in text_string_to_metric_families(client.get("/metrics").text)
            for sample in family.samples
            if sample.name == "throttle_decisions_total"
            and sample.labels == {"namespace": "throttle", "rule": "calls", "reason": "limited"}
        )

    before = refusals()
    for _ in range(5):
        shout(client)
    assert refusals() == before + 2
