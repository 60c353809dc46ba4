"""A replay's result as plain data: what --json prints, and what the report is drawn from."""

from collections import Counter
from typing import Any

from throttle_core.views import Site

from ._peaks import percentiles
from ._reading.logs import Logs
from ._replay import Policy, Replay
from ._sandbox import CORE
from ._terminal import counted

Summary = dict[str, Any]
_MOST_REFUSED = 10


def summarise(replay: Replay, logs: Logs, site: Site | None) -> Summary:
    policies = [_policy(policy) for policy in replay.policies]
    alone = policies[0] if len(policies) == 1 else {}
    worst = sum((policy.refusals for policy in replay.policies), Counter[str]())
    return {
        "requests": replay.requests.total(),
        "clients": len(replay.requests),
        **{name: alone[name] for name in ("refused", "refused_clients") if alone},
        "format": "; ".join(sorted({name for names in logs.formats().values() for name in names})),
        "skipped": logs.skipped,
        "late": 0,  # The log is sorted, so no line is replayed late.
        "first": replay.first,
        "last": replay.last,
        "policies": policies,
        "most_refused": [
            {
                "client": client,
                "requests": replay.requests[client],
                "refused": [policy.refusals[client] for policy in replay.policies],
            }
            for client, _ in worst.most_common(_MOST_REFUSED)
        ],
        "peaks": [{"period": peaks.period, **peaks.summary()} for peaks in replay.peaks],
        "timeline_step": replay.timeline.width,
        "timeline": [
            {"start": start, "requests": requests, "refused": refused}
            for start, (requests, *refused) in replay.timeline.rows()
        ],
        "notes": _notes_on_the_log(logs) + _notes_on_the_rules(replay) + _notes_on_the_views(site),
    }


def _policy(policy: Policy) -> Summary:
    return {
        "name": policy.name,
        "algorithm": policy.limiter.options["algorithm"] or "sliding-window",
        "refused": policy.refusals.total(),
        "refused_clients": len(policy.refusals),
        "safelisted": policy.safelisted,
        "blocked": policy.blocked,
        "waited": policy.waits.total(),
        "waits": percentiles(policy.waits) if policy.waits else None,
        "rules": [
            {
                "name": name,
                "dry_run": score.dry_run,
                "requests": score.requests,
                "clients": len(score.clients),
                "refused": score.refusals.total(),
                "refused_clients": len(score.refusals),
            }
            for name, score in policy.rules.items()
        ],
    }


def _notes_on_the_log(logs: Logs) -> list[str]:
    notes = []
    if logs.skipped:
        notes.append(
            f"Skipped {counted(logs.skipped, 'unreadable line')}, from {logs.first_skipped}"
        )
    for cause, count in logs.unclear.items():
        notes.append(f"Skipped {counted(count, 'request')} whose line is unclear: {cause}.")
    for label, names in logs.formats().items():
        if len(names) > 1:
            notes.append(
                f"There are {len(names)} formats in {label}. If two servers logged the same "
                "requests, each was counted twice: keep one server's lines."
            )
    if mistyped := logs.mistyped_fields():
        notes.append(f"{mistyped}.")
    return notes


def _notes_on_the_rules(replay: Replay) -> list[str]:
    lacking = replay.headers.lacking()
    notes = []
    forwarded = replay.policies[0].limiter.proxies.header
    if forwarded.lower() in lacking.pop(CORE, ()):
        notes.append(
            f"The log has no {forwarded} for peers that are trusted as proxies, so each such peer "
            "counts as one client."
        )
    for asker, names in lacking.items():
        notes.append(f"The log lacks {', '.join(names)}, which {asker} reads from the headers.")
    for policy in replay.policies:
        for owner, error in policy.sandbox.errors.items():
            notes.append(f"A callback of {owner} was passed over where it raised {error}")
        for name in sorted(policy.untried):
            notes.append(
                f"Rule {name!r} limits requests at once, which a log cannot try: it does not tell "
                "which requests overlapped. Every request was given a slot."
            )
        for name, score in policy.rules.items():
            if not score.requests:
                notes.append(f"Rule {name!r} matched nothing.")
    return notes


def _notes_on_the_views(site: Site | None) -> list[str]:
    notes = []
    if site and (names := {rule.name for rule in site.rules()}):
        notes.append(
            f"Only the site's rules were tried, and not the {counted(len(names), 'limit')} on "
            "views. To try one, replay its view's lines with --limit and --algorithm."
        )
    if site and (exempt := [route for route in site.routes() if route.exempt]):
        notes.append(
            f"The app has {counted(len(exempt), 'exempt route')}, such as {exempt[0].paths[0]}. "
            "Replay counts their requests, so leave their lines out of the log."
        )
    return notes
