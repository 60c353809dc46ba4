"""The templates and the static files."""

import re
from datetime import UTC, datetime
from functools import cache
from hashlib import blake2b
from importlib.resources import files
from math import ceil

from jinja2 import Environment, PackageLoader, StrictUndefined

from throttle_core import Action, Response
from throttle_tools import describe_rate

from ._clients import name_client
from ._http import build_url, respond

STATIC_FILES = {
    "console.css": "text/css",
    "console.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}
_UNITS = [(86400, "day"), (3600, "hour"), (60, "minute"), (1, "second")]


def serve_file(name: str) -> Response:
    """Its URL changes with its content, so a browser may keep it."""
    keep = {"Cache-Control": "private, max-age=31536000, immutable"}
    return respond(200, _read_file(name), STATIC_FILES[name], keep)


def render(template: str, **context: object) -> str:
    return _build_environment().get_template(template).render(context)


@cache
def _read_file(name: str) -> str:
    return (files(__package__) / "static" / name).read_text("utf-8")


def _build_file_url(name: str) -> str:
    return build_url(name, v=blake2b(_read_file(name).encode(), digest_size=4).hexdigest())


@cache
def _build_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_spell_out_controls,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(
        url=build_url,
        file_url=_build_file_url,
        rate=describe_rate,
        name_client=name_client,
        longest_note=Action.LONGEST_NOTE,
    )
    environment.filters.update(
        first=lambda items: next(iter(items), None),  # Jinja's own is an error if there is none.
        number="{:,}".format,
        grouped=_group_digits,
        share=_format_share,
        span=_format_span,
        utc=_to_utc,
    )
    return environment


def _spell_out_controls(value: object) -> object:
    """A client's text must not turn the words around it backwards, or hide among them."""
    if type(value) is not str or value.isprintable():
        return value
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in value)


def _group_digits(rates: str) -> str:
    return re.sub(r"\b\d{4,}\b", lambda digits: f"{int(digits[0]):,}", rates)


def _format_share(part: int, whole: int) -> str:
    share = part / whole if whole else 0
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}" if 0 < share < 0.1 else f"{share:.0%}"


def _format_span(seconds: float) -> str:
    """Roughly, as in "45 seconds", "3 minutes" or "12 days"."""
    seconds = max(ceil(abs(seconds)), 1)
    # Ninety minutes are neither one hour nor two.
    size, unit = next(
        (size, unit)
        for size, unit in _UNITS
        if seconds >= 1.97 * size or abs(seconds / size - 1) < 0.03
    )
    number = round(seconds / size)
    return f"{number:,} {unit}{'s' * (number != 1)}"


def _to_utc(time: float | datetime) -> datetime:
    return datetime.fromtimestamp(time.timestamp() if isinstance(time, datetime) else time, UTC)
