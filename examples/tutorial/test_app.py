import pytest
from app import app, throttle

from throttle_core.testing import isolated


@pytest.fixture(autouse=True)
def clock():
    with isolated(throttle.limiter) as clock:
        yield clock


def log_in(password):
    form = {"email": "ada@example.com", "password": password}
    return app.test_client().post("/login", data=form)


def test_five_wrong_passwords_lock_the_account_for_a_while(clock):
    assert [log_in("guess").status_code for _ in range(5)] == [401] * 5
    refused = log_in("correct horse")
    assert refused.status_code == 429
    clock.advance(int(refused.headers["Retry-After"]))
    assert log_in("correct horse").status_code == 200


@pytest.mark.parametrize(("key", "third_status"), [("key-1", 429), ("key-2", 200)])
def test_each_plan_has_its_own_limit(key, third_status):
    client = app.test_client()
    responses = [client.get("/api/search", headers={"X-API-Key": key}) for _ in range(3)]
    assert [each.status_code for each in responses] == [200, 200, third_status]
