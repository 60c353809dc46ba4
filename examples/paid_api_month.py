"""A month of one customer of paid_api.py, on a fake clock: `python -m examples.paid_api_month`."""

from datetime import datetime
from tempfile import TemporaryDirectory

from starlette.testclient import TestClient

from throttle_core.testing import FakeClock

from . import paid_api


def play(client: TestClient, clock: FakeClock) -> None:
    def go_to(day: str) -> None:
        clock.advance(datetime.fromisoformat(f"2027-{day}T12:00Z").timestamp() - clock())

    def chat(day: str, tokens: int) -> None:
        go_to(day)
        reply = client.post("/chat", json={"prompt": "hey " * tokens})
        print(f"{day} chat of {tokens:,} tokens: {reply.status_code}")
        for email in paid_api.query("delete from emails returning subject"):
            print(f"      email: {email['subject']}")

    go_to("01-20")
    signed_up = client.post("/sign-up", json={"org": "acme", "plan": "pro"})
    client.headers["X-API-Key"] = signed_up.json()
    print(f"01-20 sign-up: {client.get('/usage').json()['included']:,} tokens included")
    chat("01-21", 30_000)
    chat("02-01", 11_000)
    client.post("/top-up")
    print(f"02-01 top-up: {client.get('/usage').json()['included']:,} tokens included")
    chat("02-10", 31_000)
    chat("02-11", 100)
    (quota,) = paid_api.limiter.peek("monthly", "acme").quotas
    print(f"02-11 support: {quota.used:,} used, {quota.overage:,} over, {quota.remaining} left")
    chat("02-20", 100)
    (invoice,) = client.get("/invoices").json()
    print(f"02-20 invoice: {invoice['overage']:,} tokens over, ${invoice['cents'] / 100:.2f}")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        paid_api.DATABASE = f"{folder}/paid_api.db"
        paid_api.limiter.clock = fake_clock = FakeClock(0)
        with TestClient(paid_api.app) as test_client:
            play(test_client, fake_clock)
