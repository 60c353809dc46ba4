from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import webtest

from examples import login

EMAIL, PASSWORD = "user@example.com", "correct horse"


@pytest.fixture(autouse=True)
def clean_limiter():
    login.limiter.clear()


def post(path="/login", ip="198.51.100.7", headers=None, **form):
    client = webtest.TestApp(login.app, extra_environ={"REMOTE_ADDR": ip})
    return client.post(path, form, headers=headers, expect_errors=True)


def attempt(email=EMAIL, password="wrong", **details):
    return post(email=email, password=password, **details).status_int


def test_five_failures_lock_the_email_for_that_address_however_it_is_typed():
    spellings = [EMAIL, " USER@example.com", "User@Example.com\n"] * 2
    assert [attempt(email) for email in spellings] == [401] * 5 + [429]
    assert 800 < int(post(email=EMAIL, password=PASSWORD).headers["Retry-After"]) <= 900
    assert attempt(password=PASSWORD, ip="203.0.113.1") == 200


def test_success_clears_the_failures():
    passwords = ["a", "b", "c", "d", PASSWORD, "e", PASSWORD]
    assert [attempt(password=each) for each in passwords] == [401] * 4 + [200, 401, 200]


def test_of_ten_simultaneous_guesses_five_reach_the_password_check(monkeypatch):
    checked, start, check = [], Barrier(10), login.password_matches
    monkeypatch.setattr(login, "password_matches", lambda *a: checked.append(a) or check(*a))

    def guess(_):
        start.wait()
        return attempt()

    with ThreadPoolExecutor(10) as threads:
        assert sorted(threads.map(guess, range(10))) == [401] * 5 + [429] * 5
    assert len(checked) == 5


def test_the_decorator_limits_one_view():
    replies = [post("/forgot-password") for _ in range(3)]
    figures = [(r.status_int, r.headers.getall("RateLimit-Remaining")) for r in replies]
    assert figures == [(200, ["1"]), (200, ["0"]), (429, ["0"])]
    assert post("/forgot-password", ip="203.0.113.1").status_int == 200


@pytest.mark.parametrize("path", ["/login", "/forgot-password"])
def test_the_front_end_alone_can_read_a_429(path):
    def request(origin):
        return post(path, headers={"Origin": origin}, email=EMAIL)

    reply = [request(login.FRONT_END) for _ in range(6)][-1]
    assert (reply.status_int, reply.json["status"]) == (429, 429)
    assert reply.headers.getall("Access-Control-Allow-Origin") == [login.FRONT_END]
    assert "Retry-After" in reply.headers["Access-Control-Expose-Headers"]
    assert "Access-Control-Allow-Origin" not in request("https://other.example").headers
