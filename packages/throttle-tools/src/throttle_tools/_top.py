"""The command that shows the heaviest clients."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from math import ceil
from typing import Any

import click
from rich.console import Group
from rich.live import Live
from rich.text import Text

from throttle_core import Limiter, StoreError

from ._loading import App, load_app
from ._probing import retry_while_connecting
from ._servers import SERVER, reach_counts
from ._terminal import build_table, console, counted, plain

_REFRESH_EVERY = 2
_MOST_ROWS = 50
_LINES_AROUND_ROWS = 7


@click.command()
@click.argument("app")
@click.option(
    "--since",
    metavar="DURATION",
    default="5m",
    show_default=True,
    help="How far back to look, such as 90s. The most is 24h.",
)
@click.option("--rule", metavar="NAME", help="Show only this rule.")
@click.option("--refused", is_flag=True, help="Show only the clients that were refused.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with every row.")
@SERVER
def top(app: str, since: str, rule: str | None, refused: bool, as_json: bool) -> None:
    """Show the busiest clients, and who is refused or banned.

    APP is your app or limiter, as module:attribute. The limiter needs monitor="top", from
    throttle-monitor.
    """
    try:
        import throttle_monitor
    except ImportError:
        raise click.ClickException(
            'reinstall throttle from its clone or git URL, with its "monitor" extra, here and in '
            'the app, and give the limiter monitor="top"'
        ) from None
    loaded = load_app(app)
    _check_limiter(loaded.limiter)
    read = partial(throttle_monitor.top, loaded.limiter, since=since, rule=rule, refused=refused)
    try:
        rows = retry_while_connecting(read)
    except StoreError as error:
        raise click.ClickException(f"the store does not answer: {error}") from None
    if as_json:
        click.echo(json.dumps({"rows": [asdict(row) for row in rows]}))
        return
    title = f"{'Refused' if refused else 'Heaviest'} clients of the last {since.strip()}"
    render = partial(_render, loaded.limiter, title, _explain_no_rows(loaded, rule))
    if console().is_terminal and not console().is_dumb_terminal:
        _keep_showing(rows, read, render)
    else:
        console().print(render(rows, _MOST_ROWS))


def _check_limiter(limiter: Limiter) -> None:
    given = limiter.options["monitor"] or ()
    names = (given if isinstance(given, str) else " ".join(given)).lower().replace(",", " ").split()
    faults = []
    if "top" not in names:
        faults.append('this limiter does not record its clients: give it monitor="top", and deploy')
    if reason := reach_counts(limiter):
        faults.append(reason)
    if faults:
        raise click.ClickException("; also, ".join(faults))


def _explain_no_rows(app: App, rule: str | None) -> str:
    """An unknown name is no error, because app code may charge a rule that no route shows."""
    names = dict.fromkeys(each.name for each in (*app.limiter.rules, *app.view_rules()))
    if rule is not None and rule.strip() not in names:
        return f"Nothing is recorded under {rule!r}. The rules are {', '.join(map(repr, names))}."
    if not app.limiter.enabled:
        return "Nothing is recorded. The limiter is switched off: enabled=False."
    return "Nothing is recorded. Running servers publish every 2 s."


def _keep_showing(
    rows: Sequence[Any], read: Callable[[], Sequence[Any]], render: Callable[..., Group]
) -> None:
    """Refresh until Ctrl-C. In an outage the last rows stay, under a warning."""
    warning = ""
    with Live(console=console(), auto_refresh=False) as live:
        while True:
            room = max(live.console.height - _LINES_AROUND_ROWS, 1)
            live.update(render(rows, room, warning), refresh=True)
            time.sleep(_REFRESH_EVERY)
            try:
                rows, warning = read(), ""
            except StoreError as error:
                warning = f"These rows are old, because the store does not answer: {error}"


def _render(
    limiter: Limiter, title: str, if_empty: str, rows: Sequence[Any], room: int, warning: str = ""
) -> Group:
    heading = Text(plain(warning), "red") if warning else Text(plain(title), "bold")
    if not rows:
        return Group(heading, Text(plain(if_empty), "yellow"))
    grid = build_table(
        ["Rule", "Client", "Address", "Requests", "Refused", "Ban left"],
        (_list_cells(row, limiter.clock()) for row in rows[:room]),
        text_columns=3,
    )
    if len(rows) <= room:
        return Group(heading, Text(), grid)
    more = (
        f"{counted(len(rows) - room, 'more row')}: narrow with --rule or --refused, or use --json."
    )
    return Group(heading, Text(), grid, Text(more))


def _list_cells(row: Any, now: float) -> list[object]:
    ban = f"{max(ceil(row.banned_until - now), 0):,} s" if row.banned_until else ""
    address = None if row.address == row.client else row.address
    rule = row.rule or "(blocked)"
    return [rule, row.client, address or "", row.requests, row.refused, ban]
