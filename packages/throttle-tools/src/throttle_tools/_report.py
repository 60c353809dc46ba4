"""A replay's progress and result, for a person to read."""

from collections.abc import Iterator
from datetime import UTC, datetime

from rich.progress import Progress
from rich.text import Text

from ._reading.fields import Entry
from ._reading.logs import Logs
from ._reading.sorting import sort_by_time
from ._summary import Summary
from ._terminal import console, counted, duration, say, table

_ENTRIES_IN_A_STEP = 16_384


def sort_with_progress(logs: Logs) -> Iterator[Entry]:
    """Yield the entries in order of time. On a terminal, a long run shows how far it has come."""
    terminal, total = console(stderr=True), 0

    def read() -> Iterator[Entry]:
        nonlocal total
        for total, entry in enumerate(logs, 1):
            if not total % _ENTRIES_IN_A_STEP:
                progress.update(reading, completed=logs.bytes_read, visible=True)
            yield entry
        progress.remove_task(reading)

    with Progress(console=terminal, transient=True, disable=not terminal.is_terminal) as progress:
        reading = progress.add_task("Reading", total=logs.size(), visible=False)
        replaying = progress.add_task("Replaying", visible=False)
        for number, entry in enumerate(sort_by_time(read()), 1):
            if not number % _ENTRIES_IN_A_STEP:
                progress.update(replaying, completed=number, total=total, visible=True)
            yield entry


def report(summary: Summary) -> None:
    policies = summary["policies"]
    refused_columns = ["Refused"] if len(policies) == 1 else [each["name"] for each in policies]
    span = " to ".join(_moment(summary[end], "%Y-%m-%d %H:%M") for end in ("first", "last"))
    requests, clients = (
        counted(summary["requests"], "request"),
        counted(summary["clients"], "client"),
    )
    say(f"{requests} from {clients}, {span} UTC", "bold")
    say(f"Read as: {summary['format']}", "dim")
    table(
        ["Policy", "Requests refused", "Clients refused"],
        ([each["name"], *_shares(each, summary)] for each in policies),
    )
    if queued := [each for each in policies if each["waited"]]:
        table(
            ["Policy", "Would have waited", "Median", "99%", "99.9%", "Longest"],
            (
                [each["name"], each["waited"], *(f"{n:,g} s" for n in each["waits"].values())]
                for each in queued
            ),
        )
    _by_rule(policies[0])
    if summary["most_refused"]:
        table(
            ["Most refused", "Requests", *refused_columns],
            ([row["client"], row["requests"], *row["refused"]] for row in summary["most_refused"]),
        )
    table(
        ["Clients' peaks", "Median", "99%", "99.9%", "Most"],
        (
            [f"per {duration(row['period'])}", row["median"], row["p99"], row["p999"], row["most"]]
            for row in summary["peaks"]
        ),
    )
    say("A sliding window at or above a client's peak never refuses it.", "dim")
    _chart(summary, refused_columns)
    for note in summary["notes"]:
        say()
        say(note, "yellow")


def _by_rule(policy: Summary) -> None:
    rules, listed = policy["rules"], [name for name in ("safelisted", "blocked") if policy[name]]
    if [rule["name"] for rule in rules] == ["default"] and not listed:
        return
    rows = [
        [r["name"] + " (dry run)" * r["dry_run"], r["requests"], r["clients"], *_shares(r, r)]
        for r in rules
    ]
    rows += [[f"({name})", policy[name]] for name in listed]
    table(["Rule", "Requests", "Clients", "Requests refused", "Clients refused"], rows)


def _shares(part: Summary, whole: Summary) -> list[str]:
    pairs = (part["refused"], whole["requests"]), (part["refused_clients"], whole["clients"])
    return [f"{count:,} ({count / total:.1%})" if count else "0" for count, total in pairs]


def _chart(summary: Summary, refused_columns: list[str]) -> None:
    rows, step = summary["timeline"], summary["timeline_step"]
    layout = "%H:%M:%S" if step < 60 else "%m-%d %H:%M" if step < 86400 else "%Y-%m-%d"
    allowed_mark, refused_mark = "#x" if console().options.ascii_only else "█░"
    width = max(console().width - 26 - sum(len(name) + 3 for name in refused_columns), 10)
    scale = min(width, 60) / max(row["requests"] for row in rows)

    def bar(requests: int, refused: int) -> Text:
        # Anything above zero shows, however small beside the busiest step.
        allowed, stopped = (max(round(n * scale), n > 0) for n in (requests - refused, refused))
        return Text.assemble((allowed_mark * allowed, "green"), (refused_mark * stopped, "red"))

    table(
        ["UTC", "", "Requests", *refused_columns],
        (
            [
                _moment(r["start"], layout),
                bar(r["requests"], r["refused"][0]),
                r["requests"],
                *r["refused"],
            ]
            for r in rows
        ),
        text_columns=2,
    )
    say(
        f"{allowed_mark} allowed, {refused_mark} refused by {summary['policies'][0]['name']}", "dim"
    )


def _moment(time: float, layout: str) -> str:
    return datetime.fromtimestamp(time, UTC).strftime(layout)
