"""Each job from end to end, in Chromium, on servers with three workers. See .ci/console.sh."""

import getpass
import grp
import os
import re
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from ..support.processes import ROOT, free_port, program, running, served, wait_until
from ..support.redis_servers import RedisServer
from .browsers import launch_chromium
from .test_safety import MARKUP

APPS = "tests.console.served_apps"
SERVERS = {
    "flask": ["gunicorn", f"{APPS}:in_flask()", "--preload"],
    "fastapi": ["uvicorn", f"{APPS}:in_fastapi", "--factory"],
    "django": ["gunicorn", f"{APPS}:in_django()", "--preload"],
}
CLIENT = "203.0.113.9"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        # Unlike 127.0.0.1, that name gets no Sec-Fetch-Site header, as on plain HTTP in an office.
        yield launch_chromium(playwright, "--host-resolver-rules=MAP shop.test 127.0.0.1")


@pytest.fixture
def page(browser):
    """An operator's tab, in Tokyo. A script's error or a breach of the policy fails the test."""
    faults = []
    with browser.new_context(timezone_id="Asia/Tokyo", locale="en-GB") as context:
        hosts = "127.0.0.1", "shop.test"
        context.add_cookies(
            [{"name": "staff", "value": "ada", "url": f"http://{h}"} for h in hosts]
        )
        tab = context.new_page()
        tab.on("pageerror", faults.append)
        tab.on("dialog", faults.append)
        tab.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
        yield tab
    assert faults == []


@contextmanager
def serving(framework, **env):
    """Yields the app's URL, and a function that sends it a customer's request."""
    with (
        served(*SERVERS[framework], "--workers", "3", env=env) as (url, _),
        httpx.Client(trust_env=False, timeout=60, headers={"Connection": "close"}) as client,
    ):

        def get(path="/", headers=None):
            return client.get(url + path, headers={"X-Forwarded-For": CLIENT, **(headers or {})})

        yield url, lambda *arguments: get(*arguments).status_code


@contextmanager
def behind_nginx(url, folder):
    """Serves the app under /edge, a prefix that the app knows nothing of."""
    port, temporary = free_port(), ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(
        f"user {getpass.getuser()} {grp.getgrgid(os.getgid()).gr_name};"
        "daemon off; master_process off; pid pid; events {} http { access_log access.log;"
        + "".join(f"{name}_temp_path {name};" for name in temporary)
        + f"server {{ listen 127.0.0.1:{port}; location /edge/ {{ proxy_pass {url}/;"
        "proxy_set_header Host $http_host; proxy_set_header X-Forwarded-For $remote_addr; }}}"
    )
    with running([program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"], port):
        yield f"http://shop.test:{port}/edge"


def press(page, name, within=None):
    with page.expect_navigation():
        (within or page).get_by_role("button", name=name, exact=True).first.click()


def look_up(page, text):
    page.get_by_role("search").locator("[name=client]").fill(text)
    press(page, "Look up")


def act(page, action, **typed):
    form = page.get_by_role("form", name=action)
    for label, text in typed.items():
        form.get_by_label(label).fill(text)
    press(page, action, form)


def reload_until(page, text):
    """The workers publish their counts every 2 s."""
    wait_until(lambda: page.reload() and text in page.locator("main").inner_text(), text)


@pytest.mark.parametrize("framework", SERVERS)
def test_each_job_behind_a_proxy_and_under_a_prefix(framework, page, tmp_path):
    verdict = page.locator(".verdict")
    with serving(framework) as (url, get), behind_nginx(url, tmp_path) as edge:
        assert [get("/login") for _ in range(3)] == [200, 429, 429]
        assert [get("/api", {"X-Key": "sk-secret"}) for _ in range(3)] == [200, 200, 429]
        assert [get("/api", {"X-Id": MARKUP}) for _ in range(2)] == [200, 429]

        # On call: find the culprit, and block it.
        page.goto(f"{edge}/throttle/")
        reload_until(page, f"{CLIENT} had the most refusals: 2")
        verdict.get_by_role("link", name=CLIENT).click()
        expect(verdict).to_contain_text("Banned for another")
        press(page, "Lift ban: guesses")
        wait_until(lambda: get("/login") == 200, "the ban's end")
        act(page, "Block", long="a while", Why=MARKUP)
        expect(page.locator("#block-duration")).to_be_focused()
        expect(page.locator("#block-note")).to_have_value(MARKUP)
        act(page, "Block", long="2 Hours")
        page.reload()
        wait_until(lambda: get() == 403, "the block")
        page.get_by_role("link", name="Controls").click()
        expect(page.get_by_role("cell", name=MARKUP)).to_have_count(2)  # In force, and done once.
        press(page, f"Remove block {CLIENT}")
        wait_until(lambda: {get() for _ in range(9)} == {429}, "every worker to end the block")

        # Support: answer a customer who has a secret key.
        look_up(page, " sk-secret ")
        expect(verdict).to_contain_text("It has used up api")
        act(page, "Override", limit="50/hour")
        wait_until(
            lambda: get("/api", {"X-Key": "sk-secret", "X-Forwarded-For": "192.0.2.7"}) == 200,
            "more",
        )
        press(page, "Reset: api")
        expect(page.locator(".usage")).to_contain_text("0 of 50/hour")
        look_up(page, CLIENT)
        act(page, "Allow")
        wait_until(lambda: get() == 200, "the allow")

        page.get_by_role("link", name="Overview").click()
        reload_until(page, MARKUP)
        page.get_by_role("link", name=MARKUP).first.click()
        expect(page.get_by_role("heading", level=1)).to_have_text(f"Key {MARKUP}")

        look_up(page, "127.0.0.0/8")
        act(page, "Block")
        expect(page.get_by_role("alert")).to_contain_text("your own address, 127.0.0.1")
        page.get_by_label("Block my own address").check()
        act(page, "Block")
        wait_until(lambda: page.reload().status == 403, "the operator's own block")
    assert "lookup=" in (log := (tmp_path / "access.log").read_text())
    assert "sk-secret" not in log


def test_another_origin_can_neither_post_nor_frame(page):
    with serving("flask") as (url, get):
        target = f"{url}/throttle/client?id={CLIENT}"
        page.goto(other := url.replace("127.0.0.1", "shop.test"))
        page.set_content(
            f'<form method=post action="{target}"><input name=do value=block>'
            "<input name=duration value=1h><button>Go</button></form>"
        )
        press(page, "Go")
        expect(page.locator("body")).to_contain_text("only from its own pages")
        assert get() == 200
        with page.context.new_page() as framing:  # Its breach of the policy is expected.
            framing.goto(other)
            with framing.expect_console_message(lambda m: "frame-ancestors" in m.text):
                framing.set_content(f'<iframe src="{other}/throttle/"></iframe>')


def test_the_commands_console_by_keyboard_on_a_phone_and_through_an_outage(page):
    command = ["throttle", "console", f"{APPS}:in_flask()"]
    page.set_viewport_size({"width": 360, "height": 740})
    verdict, asked = page.locator(".verdict"), []
    page.on("request", lambda request: asked.append(request.url))

    def wait_for_refresh(text):
        expect(page.get_by_text(text).first).to_be_visible()

    with (
        RedisServer() as redis,
        serving("flask", THROTTLE_STORE=redis.url + "?timeout=10") as (_, get),
    ):
        env = {**os.environ, "THROTTLE_STORE": redis.url + "?timeout=10"}
        with subprocess.Popen(command, cwd=ROOT, env=env, stdout=subprocess.PIPE) as console:
            try:
                page.goto(url := console.stdout.readline().split()[-1].decode())
                expect(verdict).to_contain_text("No request was counted")
                assert [get() for _ in range(4)] == [200, 200, 200, 429]
                wait_for_refresh("25% of requests were refused")

                for _ in range(7):  # The skip link, the name, the four pages, and then the field.
                    page.keyboard.press("Tab")
                page.keyboard.type(f"{CLIENT}\n")
                expect(verdict).to_contain_text("Being refused now")
                expect(verdict.locator("time")).to_have_text(re.compile(r"GMT\+9|JST"))
                page.get_by_role("form", name="Block").get_by_label("Why").focus()
                page.keyboard.type("x" * 150 + "\n")
                expect(verdict).to_contain_text("Blocked for another")
                for name in "Rules", "Controls", "Client", "Overview":
                    assert page.evaluate("document.documentElement.scrollWidth") == 360
                    with page.expect_navigation():
                        page.get_by_role("navigation").get_by_role("link", name=name).click()

                redis.kill()
                wait_for_refresh("The store is down")
                redis.start()
                wait_for_refresh("Banned now")
            finally:
                console.terminate()
        wait_for_refresh("The console does not answer")
    assert all(each.startswith(url) for each in asked)


def test_the_demo_shows_the_console_with_traffic(page):
    command = [sys.executable, "-u", "-m", "scripts.demo", "--serve"]
    with subprocess.Popen(command, cwd=ROOT, text=True, stdout=subprocess.PIPE) as demo:
        try:
            page.goto(next(line for line in demo.stdout if "console is at" in line).split()[-1])
            expect(page.locator(".verdict")).to_contain_text("203.0.113.66 had the most refusals")
            look_up(page, "globex")
            used = page.locator(".use b").first.inner_text
            before = used()
            wait_until(lambda: page.reload() and used() != before, "live traffic")
        finally:
            demo.terminate()
