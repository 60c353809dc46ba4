"""Why a request was allowed or refused, and what a refused client is sent."""

import html
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from http import HTTPStatus
from urllib.parse import quote

from .._base.checks import is_int, not_awaitable
from .._base.errors import ConfigError, bad_option, brief
from .request import HTTP_TOKEN, Request, any_case


class Reason(StrEnum):
    """Why a request was allowed or refused. Each member equals its name in lower case.

    Attributes:
        OK: It was counted, and is within its limits.
        SAFELISTED: The safelist or an allow freed it from every limit.
        UNLIMITED: No rule applied.
        LIMITED: A limit is used up. The status is 429.
        BANNED: A rule's ban is in force. The status is 429.
        BLOCKED: The blocklist or a block refused it. The status is 403.
        STORE_ERROR: The store was not reached. If the limit fails closed, the status is 503.
    """

    OK = "ok"
    SAFELISTED = "safelisted"
    UNLIMITED = "unlimited"
    LIMITED = "limited"
    BANNED = "banned"
    BLOCKED = "blocked"
    STORE_ERROR = "store_error"


HeaderPairs = list[tuple[str, str]]

_UNSAFE = re.compile(r"[^ -~]+")


@dataclass(frozen=True, slots=True, init=False)
class Response:
    """A refusal: what `decision.response` holds, and what a `response=` callback returns."""

    status: int | None
    body: bytes
    headers: tuple[tuple[str, str], ...]

    def __init__(
        self,
        status: int | None = None,
        body: bytes | str = b"",
        headers: Mapping[str, str | int] | Iterable[tuple[str, str | int]] = (),
    ) -> None:
        """Check the parts. The limiter adds the headers that these leave out.

        Args:
            status: None for the reason's own, which is 429, 403 or 503.
            body: Bytes, or text that is sent as UTF-8.
            headers: Pairs or a mapping. In a value, all but printable ASCII is percent-encoded, so
                that text from a request cannot start a header of its own.

        Raises:
            ConfigError: A part cannot be used.
        """
        if status is not None and not (is_int(status) and 200 <= status <= 599):
            raise bad_option("status", status, "use a number from 200 to 599, or None")
        if not isinstance(body, bytes | str):
            raise bad_option("body", body, "use bytes or text, such as json.dumps(...)")
        pairs = headers.items() if isinstance(headers, Mapping) else headers or ()
        encoded = body.encode(errors="replace") if isinstance(body, str) else body
        _fill(self, status and int(status), encoded, tuple(map(make_header_safe, pairs)))


def unchecked(status: int, body: bytes, headers: Iterable[tuple[str, str]]) -> Response:
    """From parts that are ours or were checked already. In a flood, checks would cost most."""
    return _fill(object.__new__(Response), status, body, tuple(headers))


def _fill(response: Response, status: int | None, body: bytes, headers: object) -> Response:
    object.__setattr__(response, "status", status)
    object.__setattr__(response, "body", body)
    object.__setattr__(response, "headers", headers)
    return response


def make_header_safe(pair: object) -> tuple[str, str]:
    match pair:
        case (str(name), str() | int() as value) if HTTP_TOKEN.fullmatch(name):
            return name, _UNSAFE.sub(_percent_encoded, str(value).strip())
    raise bad_option("headers", pair, 'use pairs of a name and text, like ("Vary", "Origin")')


def _percent_encoded(unsafe: re.Match[str]) -> str:
    return quote(unsafe[0], errors="replace")


_QUOTA_EXCEEDED = "https://iana.org/assignments/http-problem-types#quota-exceeded"
PROBLEMS = {
    Reason.LIMITED: (HTTPStatus.TOO_MANY_REQUESTS, "Too many requests."),
    Reason.BANNED: (HTTPStatus.TOO_MANY_REQUESTS, "Your access is paused for now."),
    Reason.BLOCKED: (HTTPStatus.FORBIDDEN, "This request is not allowed."),
    Reason.STORE_ERROR: (HTTPStatus.SERVICE_UNAVAILABLE, "The service is not available right now."),
}
NEVER_FITS = "This request needs more than your limit allows, so trying again will not help."
DEFAULT_MESSAGES = {NEVER_FITS, *(message for _, message in PROBLEMS.values())}
NO_STORE = ("Cache-Control", "no-store")
_NO_BODY = (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED)
_UNITS = ("day", 86_400), ("hour", 3600), ("minute", 60)
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{title}</title>
<body style="font: 1.1rem/1.5 system-ui; max-width: 34rem; margin: 15vh auto; padding: 1rem">
<h1>{title}</h1>
{paragraphs}</body>
</html>
"""


def add_advice(message: str, wait: int | None) -> str:
    """Follow a default message with the wait. A rule's own `message=` is sent as it is."""
    return f"{message} {_advise(wait)}" if wait and message in DEFAULT_MESSAGES else message


def build_problem(
    reason: Reason,
    message: str,
    wait: int | None,
    limit_headers: HeaderPairs,
    violated: list[str] | None,
) -> Response:
    """The default refusal, as RFC 9457 problem JSON.

    Given the names of the violated policies, it lists them as draft 10 does.
    """
    status, _ = PROBLEMS[reason]
    detail = add_advice(message, wait)
    body: dict[str, object] = {"title": status.phrase, "status": int(status), "detail": detail}
    if wait is not None:
        body["retry_after"] = wait
    if violated is not None:
        body["type"], body["violated-policies"] = _QUOTA_EXCEEDED, violated
    return _build(status, "application/problem+json", json.dumps(body), limit_headers)


def is_from_a_browser(info: Request | None) -> bool:
    """Only a browser that is navigating sends this header, so programs keep getting JSON."""
    destination = info and any_case(info.headers).find("sec-fetch-dest")
    return bool(destination) and str(destination).strip().lower() == "document"


def build_page(
    reason: Reason, message: str, wait: int | None, limit_headers: HeaderPairs
) -> Response:
    """The default refusal for a person at a browser."""
    status, _ = PROBLEMS[reason]
    repeats_title = message == PROBLEMS[Reason.LIMITED][1]
    lines = ["" if repeats_title else html.escape(message), _advise(wait) if wait else ""]
    paragraphs = "".join(f"<p>{line}</p>\n" for line in lines if line)
    page = _PAGE.format(title=status.phrase, paragraphs=paragraphs)
    return _build(status, "text/html; charset=utf-8", page, limit_headers)


def _advise(seconds: int) -> str:
    """It rounds up, so that whoever waits that long is let in."""
    unit, length = next((each for each in _UNITS if seconds >= 2 * each[1]), ("second", 1))
    count = -(-seconds // length)
    return f"Try again in {count} {unit}{'s' * (count != 1)}."


def _build(status: int, kind: str, text: str, limit_headers: HeaderPairs) -> Response:
    body = text.encode(errors="replace")
    about_body = ("Content-Type", kind), ("Content-Length", str(len(body)))
    return unchecked(int(status), body, [*about_body, NO_STORE, *limit_headers])


def complete(response: Response, reason: Reason, limit_headers: HeaderPairs) -> Response:
    """A custom response with its status, and with each header that it did not set itself."""
    status = response.status or PROBLEMS[reason][0]
    body = b"" if status in _NO_BODY else response.body
    headers = [pair for pair in response.headers if pair[0].lower() != "content-length"]
    wanted = [NO_STORE, *limit_headers]
    if status not in _NO_BODY:
        wanted += ("Content-Type", "text/plain; charset=utf-8"), ("Content-Length", str(len(body)))
    present = {name.lower() for name, _ in headers}
    headers += [pair for pair in wanted if pair[0].lower() not in present]
    return Response(status, body, headers)


def check_custom(result: object) -> Response | None:
    """What the `response` option returned."""
    if result is None or isinstance(result, Response):
        return result
    not_awaitable("response", result)
    raise ConfigError(f"response returned {brief(result)}: return a throttle_core.Response or None")
