"""Output that stays text, whatever a log or an app put in it."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_LONG_PERIODS = {7 * 86_400.0: "week", 30 * 86_400.0: "month", 365 * 86_400.0: "year"}
_UNITS = [(86400, "day"), (3600, "hour"), (60, "minute"), (1, "second")]


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def plain(text: object, longest: int = 500) -> str:
    """With control codes spelt out, and cut to length."""
    whole = str(text)
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in whole[:longest])
    return shown + "..." * (len(whole) > longest)


def say(text: str = "", style: str = "") -> None:
    console().print(Text(plain(text, 2000), style), soft_wrap=True)


def table(columns: Iterable[str], rows: Iterable[Iterable[object]], text_columns: int = 1) -> None:
    say()
    console().print(build_table(columns, rows, text_columns))


def build_table(
    columns: Iterable[str], rows: Iterable[Iterable[object]], text_columns: int
) -> Table:
    """The first few columns hold text, and the rest figures."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, name in enumerate(columns):
        is_text = position < text_columns
        grid.add_column(Text(plain(name)), justify="left" if is_text else "right", overflow="fold")
    for row in rows:
        grid.add_row(*map(_cell, row))
    return grid


def duration(seconds: float) -> str:
    """As it follows "per": "minute", "15 minutes"."""
    size, unit = next((pair for pair in _UNITS if seconds % pair[0] == 0), _UNITS[-1])
    return unit if seconds == size else f"{seconds / size:.12g} {unit}s"


def describe_rate(units: int, seconds: float) -> str:
    """Return a rate in words, as in "5/minute", "10 per 15 minutes" or, for 0 s, "2 at once"."""
    if not seconds:
        return f"{units} at once"
    period = _LONG_PERIODS.get(seconds) or duration(seconds)
    return f"{units}/{period}" if period.isalpha() else f"{units} per {period}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _cell(value: object) -> Text:
    if isinstance(value, Text):
        return value
    return Text(f"{value:,}" if isinstance(value, int) else plain(value))
