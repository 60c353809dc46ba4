import asyncio
import json
from datetime import datetime

import pytest
from starlette.testclient import TestClient

from examples import paid_api

from ..support.loops import until

DAY = 86_400


@pytest.fixture
def client(clock, monkeypatch, tmp_path):
    clock.advance(datetime.fromisoformat("2027-01-31T00:00Z").timestamp() - clock())
    monkeypatch.setattr(paid_api.limiter, "clock", clock)
    monkeypatch.setattr(paid_api, "DATABASE", tmp_path / "paid_api.db")
    paid_api.limiter.clear()
    with TestClient(paid_api.app) as client:
        yield client


def sign_up(client, org="acme", plan="free"):
    reply = client.post("/sign-up", json={"org": org, "plan": plan})
    if reply.is_success:
        client.headers["X-API-Key"] = reply.json()
    return reply


def chat(client, words=1):
    return client.post("/chat", json={"prompt": "hey " * words})


def usage(client):
    return client.get("/usage").json()


def test_each_customer_has_their_own_plan(client):
    assert chat(client).status_code == 401
    sign_up(client)
    replies = [chat(client) for _ in range(4)]
    assert [reply.status_code for reply in replies] == [200] * 3 + [429]
    assert (replies[0].text, replies[3].json()["detail"]) == (
        "HEY ",
        "Too many requests in a minute.",
    )
    tries = ("acme", "pro"), ("globex", "gold"), ("globex", "pro")
    assert [sign_up(client, *each).status_code for each in tries] == [422, 422, 200]
    assert [chat(client).status_code for _ in range(4)] == [200] * 4


def test_the_headers_are_on_200s_and_429s(client):
    sign_up(client)
    names = ["limit-monthly", "remaining-monthly", "remaining-requests", "reset-requests"]
    replies = [chat(client, words=4600), chat(client)]
    assert [[each.headers[f"x-ratelimit-{name}"] for name in names] for each in replies] == [
        ["5000", "4500", "2", "60s"],  # The stream has not begun, so this is the estimate.
        ["5000", "400", "2", "60s"],
    ]


def test_a_top_up_lasts_until_the_billing_day(client, clock):
    sign_up(client)
    chat(client, words=4600)
    refused = chat(client)
    # A subscription of 31 January renews on 28 February.
    assert (refused.status_code, int(refused.headers["Retry-After"])) == (429, 28 * DAY)
    client.post("/top-up")
    assert (chat(client).status_code, usage(client)["included"]) == (200, 15_000)
    clock.advance(28 * DAY)
    assert [*usage(client).values()] == [0, 5000, 0, "2027-03-31T00:00:00Z"]


@pytest.mark.parametrize(
    ("plan", "top_ups", "overage"), [("pro", 0, 8000), ("pro", 1, 0), ("free", 0, 0)]
)
def test_what_is_owed_outlives_the_store(client, clock, plan, top_ups, overage):
    sign_up(client, plan=plan)
    for words in 20_000, 38_000:
        paid_api.limiter.clear()
        chat(client, words)
    for _ in range(top_ups):
        client.post("/top-up")
    assert client.get("/invoices").json() == []
    clock.advance(28 * DAY)
    (invoice,) = client.get("/invoices").json()
    assert [invoice[n] for n in ("tokens", "overage", "cents")] == [58_000, overage, overage // 25]


def test_a_request_that_is_not_valid_costs_nothing(client):
    sign_up(client)
    assert (client.post("/chat", json={}).status_code, usage(client)["used"]) == (422, 0)


def test_a_client_that_hangs_up_pays_for_what_it_was_sent(client):
    chunks, body = [], json.dumps({"prompt": "hey " * 100_000}).encode()
    api_key = sign_up(client, plan="pro").json().encode()
    lines = [(b"x-api-key", api_key), (b"content-type", b"application/json")]
    scope = {
        "type": "http",
        "method": "POST",
        "path": "/chat",
        "query_string": b"",
        "headers": lines,
    }

    async def main():
        messages = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": body})

        async def send(message):
            chunks.extend(filter(None, [message.get("body")]))
            if len(chunks) == 20:
                messages.put_nowait({"type": "http.disconnect"})

        await paid_api.app(scope, messages.get, send)
        await until(lambda: usage(client)["used"] != paid_api.ESTIMATE)

    asyncio.run(main())
    assert 2000 <= usage(client)["used"] == 100 * len(chunks) < 3000
    assert paid_api.query("select * from bills")[0]["tokens"] == 100 * len(chunks)
