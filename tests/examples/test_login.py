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


def test_three_failures_lock_the_email_however_it_is_typed_and_wherever_from():
    spellings = [EMAIL, " USER@example.com", "User@Example.com\n", EMAIL]
    statuses = [attempt(email, ip=f"203.0.113.{n}") for n, email in enumerate(spellings)]
    assert statuses == [401, 401, 401, 429]
    assert 1790 < int(post(email=EMAIL, password=PASSWORD).headers["Retry-After"]) <= 1800


def test_successes_never_count():
    assert [attempt(password=PASSWORD) for _ in range(6)] == [200] * 6


def test_success_clears_the_email_only_and_the_address_is_banned_at_five():
    passwords = ["a", "b", PASSWORD, "c", "d", PASSWORD, "e"]
    assert [attempt(password=each) for each in passwords] == [401, 401, 200, 401, 401, 200, 401]
    banned = post(email="other@example.com")
    assert (banned.status_int, int(banned.headers["Retry-After"]) > 3590) == (429, True)
    assert attempt(password=PASSWORD, ip="203.0.113.1") == 200


def test_of_ten_simultaneous_guesses_three_reach_the_password_check(monkeypatch):
    checked, start, check = [], Barrier(10), login.password_matches
    monkeypatch.setattr(login, "password_matches", lambda *a: checked.append(a) or check(*a))

    def guess(number):
        start.wait()
        return attempt(ip=f"203.0.113.{number}")

    with ThreadPoolExecutor(10) as threads:
        assert sorted(threads.map(guess, range(10))) == [401] * 3 + [429] * 7
    assert len(checked) == 3


def test_the_decorator_limits_one_view():
    replies = [post("/forgot-password") for _ in range(3)]
    figures = [(r.status_int, r.headers.getall("RateLimit-Remaining")) for r in replies]
    assert figures == [(200, ["1"]), (200, ["0"]), (429, ["0"])]
    assert post("/forgot-password", ip="203.0.113.1").status_int == 200


@pytest.mark.parametrize("refuser", ["the middleware", "the view", "the decorator"])
def test_the_front_end_alone_can_read_a_429(refuser):
    def request(number, origin):
        path = "/forgot-password" if refuser == "the decorator" else "/login"
        email = f"{number}@example.com" if refuser == "the middleware" else EMAIL
        return post(path, headers={"Origin": origin}, email=email)

    reply = [request(number, login.FRONT_END) for number in range(6)][-1]
    assert (reply.status_int, reply.json["status"]) == (429, 429)
    assert reply.headers.getall("Access-Control-Allow-Origin") == [login.FRONT_END]
    assert "Retry-After" in reply.headers["Access-Control-Expose-Headers"]
    assert "Access-Control-Allow-Origin" not in request(7, "https://other.example").headers
