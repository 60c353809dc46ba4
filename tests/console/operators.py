"""An operator at a console: a client that follows redirects, keeps cookies and fills in forms."""

import asyncio
from urllib.parse import urljoin

import httpx
from bs4 import BeautifulSoup

import throttle_console

from ..frameworks import apps

DESK = "192.0.2.50"
OWN_ORIGIN = {"Origin": "http://testserver", "Sec-Fetch-Site": "same-origin"}


def read_name(request):
    return request.headers.get("X-User")


def add_console(app, path="/throttle", authorize=read_name, **options):
    """Put the console into one of the apps of tests/frameworks. Add its other routes first."""
    if isinstance(app, apps.Django):
        urls = throttle_console.django_urls(authorize=authorize, **options)
        app.urls.urlpatterns.append(apps.django_path(path.strip("/") + "/", urls))
    else:
        app.served  # noqa: B018
        throttle_console.mount(app.native, path, authorize=authorize, **options)


class Page:
    def __init__(self, response):
        self.response, self.status, self.url = response, response.status_code, str(response.url)
        self.html = BeautifulSoup(response.text, "html.parser")

    def read(self, selector="main"):
        return " ".join(" ".join(each.get_text() for each in self.html.select(selector)).split())

    def rows(self, title):
        """The text of each row in the panel with this title."""
        (heading,) = [h for h in self.html.select("h2") if h.get_text().startswith(title)]
        rows = heading.find_parent("section").select("tr")
        return [" ".join(row.get_text(" ").split()) for row in rows if not row.th]


class Operator:
    """Attributes:

    urls: Every URL that it has asked for.
    stripped: A prefix that a proxy removes, and does not tell the app of.
    root: A prefix at which the server has mounted the app.
    """

    def __init__(self, app, name="ada", address=DESK, stripped="", root="", headers=None):
        self.app, self.address, self.stripped, self.root = app, address, stripped, root
        self.headers = {**({"X-User": name} if name else {}), **(headers or {})}
        self.cookies, self.urls = httpx.Cookies(), []
        self.page = None
        self.home = f"http://testserver{stripped}{root}/throttle/"

    def send(self, method, url, headers=None, **details):
        """One request, with no redirect followed."""
        self.urls.append(url := urljoin(self.home, url))
        headers = {**self.headers, **(OWN_ORIGIN if headers is None else headers)}
        request = httpx.Request(method, url, headers=headers, cookies=self.cookies, **details)
        response = self._exchange(request)
        response.request = request
        self.cookies.extract_cookies(response)
        return response

    def open(self, url=""):
        return self._arrive(self.send("GET", url, headers={}))

    def follow(self, text):
        link = next(a for a in self.page.html.select("a") if a.get_text().strip() == text)
        return self.open(urljoin(self.page.url, link["href"]))

    def press(self, label, **typed):
        """Submit the first form that has a button with this text or accessible name."""
        buttons = self.page.html.select("button")
        button = next(b for b in buttons if label in (b.get_text(), b.get("aria-label")))
        form = button.find_parent("form")
        fields = {
            each["name"]: (each.option or each).get("value", "")
            for each in [*form.select("input:not([type=checkbox]), select"), button]
            if each.get("name")
        }
        url = urljoin(self.page.url, form["action"])
        return self._arrive(self.send("POST", url, data={**fields, **typed}))

    def look_up(self, text):
        self.open("client")
        return self.press("Look up", client=text)

    def _arrive(self, response):
        while response.is_redirect:
            target = urljoin(str(response.url), response.headers["Location"])
            response = self.send("GET", target, headers={})
        self.page = Page(response)
        return self.page

    def _exchange(self, request):
        assert request.url.path.startswith(self.stripped + self.root), "it has left the prefix"
        # A WSGI server takes the mount point off the path, and an ASGI server leaves it on.
        prefix = self.stripped + ("" if self.app.is_asgi else self.root)
        url = request.url.copy_with(path=request.url.path.removeprefix(prefix))
        passed = httpx.Request(request.method, url, headers=request.headers, content=request.read())
        if self.app.is_asgi:
            return asyncio.run(self._exchange_async(passed))
        transport = httpx.WSGITransport(self.app.served, True, self.root, self.address)
        (response := transport.handle_request(passed)).read()
        return response

    async def _exchange_async(self, request):
        transport = httpx.ASGITransport(self.app.served, False, self.root, (self.address, 4711))
        await (response := await transport.handle_async_request(request)).aread()
        return response
