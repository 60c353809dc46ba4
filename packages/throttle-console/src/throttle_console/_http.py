"""What the console takes from a request and puts in a response, whichever server carries them.

Every link and redirect is relative, and no cookie names a path. So the console works under any
prefix, even one that a proxy removes before the app sees it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import parse_qsl, quote, unquote, urlencode

from throttle_core import Request, Response

LARGEST_FORM = 16_384

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    # With "no-referrer", a browser would send "Origin: null" from our own forms.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@dataclass
class Call:
    """One request to the console.

    Attributes:
        request: The request, as the limiter would see it.
        page: Its path below the console's own, such as "rules". The overview's is "".
        form: The fields of a POST. None if its body is larger than `LARGEST_FORM`.
        operator: The name of whoever sent it.
    """

    request: Request
    page: str
    form: Mapping[str, str] | None = field(repr=False)
    operator: str

    @cached_property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.request.query))

    @property
    def is_post(self) -> bool:
        return self.request.method == "POST"

    def get_field(self, name: str) -> str:
        return (self.form or {}).get(name, "").strip()

    def get_cookie(self, name: str) -> str:
        """`http.cookies` drops all cookies if the app has set one that it cannot parse."""
        pairs = (each.partition("=") for each in self.request.headers.get("cookie", "").split(";"))
        return next((unquote(value) for key, _, value in pairs if key.strip() == name), "")

    def build_cookie(self, name: str, value: str) -> dict[str, str]:
        """Return the header that sets a cookie for this session, or removes it if it is empty."""
        parts = [f"{name}={quote(value, safe='')}", "HttpOnly", "SameSite=Strict"]
        parts += ["Secure"] * self.request.headers.get("origin", "").startswith("https:")
        return {"Set-Cookie": "; ".join(parts + ["Max-Age=0"] * (not value))}

    def is_from_elsewhere(self) -> bool:
        """Whether it is a POST or a script's request, and not shown to come from our own origin."""
        headers = self.request.headers
        if not self.is_post and "origin" not in headers:
            return False
        if "sec-fetch-site" in headers:
            return headers["sec-fetch-site"] != "same-origin"
        # Browsers send that header only over HTTPS and to loopback.
        hosts = headers.get("host", ""), headers.get("x-forwarded-host", "").partition(",")[0]
        origin = headers.get("origin", "").lower().partition("://")[2]
        return not origin or origin not in [host.strip().lower() for host in hosts]


def is_too_large(content_length: str | int | None) -> bool:
    text = str(content_length or 0)
    return not (text.isdecimal() and len(text) < 10 and int(text) <= LARGEST_FORM)


def parse_form(body: bytes) -> dict[str, str]:
    return dict(parse_qsl(body.decode(errors="replace")))


def build_url(page: str, **query: str | None) -> str:
    given = urlencode({name: value for name, value in query.items() if value}, errors="replace")
    return (page or "./") + (given and f"?{given}")


def respond(
    status: int, text: str, kind: str = "text/plain", headers: Mapping[str, str] | None = None
) -> Response:
    all_headers = {"Content-Type": f"{kind}; charset=utf-8", **_HEADERS, **(headers or {})}
    return Response(status, text, all_headers)


def redirect(url: str, headers: Mapping[str, str] | None = None) -> Response:
    return respond(303, "", headers={"Location": url, **(headers or {})})
