"""The commands that look into a live limiter: one request, or one client."""

from collections.abc import Sequence
from datetime import date
from math import ceil
from typing import Any

import click

from throttle_core import (
    ConfigError,
    Decision,
    FromKey,
    Limiter,
    MemoryStore,
    Quota,
    RequestInfo,
    Rule,
    StoreError,
)
from throttle_core.views import preview

from ._controlling import NOTE, describe, record_reset
from ._loading import ADDRESS, App, Client, copy_limiter, load_app, load_counter
from ._probing import ask, require_live_store, store_failure
from ._reading.fields import path_and_query
from ._servers import SERVER, reach_counts
from ._terminal import describe_rate, say, table

_MOMENT = "%Y-%m-%d %H:%M %Z"
_CALENDAR_PERIODS = ["minute", "hour", "day", "week", "month", "year"]
_USUAL_PERIODS = [
    *(f"{number}{unit}" for unit in "sm" for number in (1, 2, 3, 5, 10, 15, 20, 30)),
    *(f"{number}h" for number in (1, 2, 3, 4, 6, 8, 12)),
    *(f"{number}d" for number in (1, 2, 3, 7, 14, 28, 30, 31, 90, 365)),
]


@click.command()
@click.argument("app")
@click.argument("method")
@click.argument("path")
@click.option(
    "--ip",
    default="127.0.0.1",
    show_default=True,
    help="The address that connects to the app: the client's, or a proxy's.",
)
@click.option(
    "-H",
    "--header",
    "lines",
    metavar='"NAME: VALUE"',
    multiple=True,
    help="A header of the request. Repeat the option for each header.",
)
@SERVER
def explain(app: str, method: str, path: str, ip: str, lines: tuple[str, ...]) -> None:
    """Show which rules apply to a request, and if it would pass.

    APP is your app or limiter, as module:attribute. METHOD and PATH describe the request, as in GET
    /login. The request is not sent or counted.
    """
    if "/" in method:
        raise click.UsageError("give the method before the path, like GET /login")
    headers: dict[str, str] = {}
    for line in lines:
        name, colon, value = (part.strip() for part in line.partition(":"))
        if not name or not colon:
            raise click.UsageError(f'-H {line}: write "Name: value"')
        earlier = headers.get(name.lower())
        headers[name.lower()] = value if earlier is None else f"{earlier},{value}"
    path, query = path_and_query(path.strip())
    request = RequestInfo(method.strip().upper(), path, ip.strip(), headers, query, {})
    _explain(load_app(app), request)


@click.command()
@click.argument("app")
@click.argument("rule")
@click.argument("key", nargs=-1, required=True)
@ADDRESS
@SERVER
def status(app: str, rule: str, key: tuple[str, ...], address: bool) -> None:
    """Show how much of a rule's limit one client has left.

    APP is your app or limiter, as module:attribute. RULE is a rule's name, or a Rule as
    module:attribute. KEY is the client's address or key. For a key that is a tuple, give each part.
    """
    _show_status(*load_counter(app, rule, key, address))


@click.command()
@click.argument("app")
@click.argument("rule")
@click.argument("key", nargs=-1, required=True)
@ADDRESS
@NOTE
@SERVER
def reset(app: str, rule: str, key: tuple[str, ...], address: bool, note: str) -> None:
    """Clear one client's count and ban under a rule.

    APP is your app or limiter, as module:attribute. RULE is a rule's name, or a Rule as
    module:attribute. KEY is the client's address or key. For a key that is a tuple, give each part.
    """
    limiter, found, client = load_counter(app, rule, key, address)
    # A computed limit may have counted in a period that `status` does not try.
    was_counted = _show_status(limiter, found, client, "Before the reset:") or callable(found.limit)
    if not ask(limiter, lambda: limiter.areset(found, client)):
        raise click.ClickException("the store did not confirm the reset")
    record_reset(limiter, found, client, note)
    if was_counted:
        say()
        say("That is now reset. Running servers follow within a second.", "bold")


def _explain(app: App, request: RequestInfo) -> None:
    limiter = app.limiter
    why_not_live = reach_counts(limiter)
    if failure := store_failure(limiter):
        limiter = copy_limiter(limiter, store=MemoryStore())
    if (site := app.site) is None:
        decision, passed_over = ask(limiter, lambda: limiter.apeek(None, request)), list[str]()
    else:
        route, decision, passed_over = ask(limiter, lambda: preview(site, request, limiter))
        say(f"Route: {route.name + ' (exempt)' * route.exempt if route else 'none'}")
    client = decision.request and decision.request.ip
    behind = f", behind the proxy {request.remote_addr}" if client != request.remote_addr else ""
    say(f"Client: {client}{behind}")
    _show(decision, passed_over)
    if failure:
        raise click.ClickException(
            f"the store does not answer, so these are not live counts: {failure}"
        )
    if decision.quotas and why_not_live:
        say(f"These are not live counts: {why_not_live}.", "yellow")


def _show_status(limiter: Limiter, rule: Rule, key: Client, heading: str = "") -> bool:
    """Whether anything is counted for this client."""
    require_live_store(limiter)
    if heading:
        say(heading)
    limiter.enabled = True  # One that is switched off still holds counts.
    if callable(rule.limit):
        return _show_use(limiter, rule, key)
    # The period under way has its end stored, so any anchor will do for one that is computed.
    anchor = date.today() if callable(rule.anchor) else None
    asked = rule.on(key, 1 if callable(rule.cost) else None, anchor=anchor)
    decision = _peek(limiter, rule, asked, key)
    if not (decision.quotas or decision.controls) and isinstance(rule.limit, FromKey):
        raise click.ClickException(f"rule {rule.name!r} has no limit for this key")
    client = decision.quotas[0].client if decision.quotas else ""
    _show(decision, digest=client if client.startswith("#") and not rule.show_key else "")
    for quota in decision.quotas:
        _show_period(quota, knows_anchor=anchor is None)
    if (
        decision
        and not decision.controls
        and all(quota.remaining == quota.limit for quota in decision.quotas)
    ):
        by_address = rule in limiter.rules and not limiter.options["key"]
        may_be_address = (
            isinstance(key, tuple) and len(key) == 1 and not (by_address and not rule.key)
        )
        hint = " If it is an address, add --address." if may_be_address else ""
        say()
        say(f"Nothing is counted for this key.{hint}", "yellow")
        return False
    return True


def _peek(limiter: Limiter, rule: Rule, asked: Any, key: Client) -> Decision:
    try:
        decision = ask(limiter, lambda: limiter.apeek(asked, key))
    except Exception as error:
        asks_the_app = any(isinstance(o, FromKey) for o in (rule.limit, rule.anchor, rule.overage))
        if not asks_the_app or isinstance(error, ConfigError | StoreError):
            raise
        raise click.ClickException(
            f"rule {rule.name!r} could not look this key up: its from_key function raised "
            f"{type(error).__name__}: {error}"
        ) from None
    if decision.degraded:
        raise click.ClickException("the store stopped answering")
    return decision


def _show_period(quota: Quota, knows_anchor: bool) -> None:
    """What support is asked of a calendar rule."""
    if quota.period_start is None or quota.period_end is None:
        return
    use = f"Used: {quota.used:,} of the {quota.included:,} included"
    if allowed := quota.limit - quota.included:
        use += f", with {quota.overage:,} in overage of the {allowed:,} allowed"
    say(f"{use}.")
    if knows_anchor:
        say(f"Period: {quota.period_start:{_MOMENT}} to {quota.period_end:{_MOMENT}}.")


def build_probe(rule: Rule, limiter: Limiter) -> Rule:
    """Return a rule that reads the counters of one whose limit only a real request could tell.

    A store cannot list a client's counters, so the result has a rate for each usual period. After a
    `peek` of it, each quota's `used` and `banned_until` are true, and its other figures are not.
    """
    algorithm = limiter.find_algorithm(rule)
    periods = [*_USUAL_PERIODS, f"{rule.period or 1}s"]
    rates = [f"1/{each}" for each in (_CALENDAR_PERIODS if algorithm == "calendar" else periods)]
    fixed = dict.fromkeys(["period", "burst", "anchor", "overage", "notify_at"])
    return rule.replace(
        limit=[*rates, "1 at once"], name=rule.name, algorithm=algorithm, cost=1, **fixed
    )


def _show_use(limiter: Limiter, rule: Rule, key: Client) -> bool:
    """For a limit that only a real request could tell."""
    probe = build_probe(rule, limiter)
    # A limiter reads a bare key as an address only for a rule of its own.
    own = [probe] if rule in limiter.rules else []
    copy = copy_limiter(limiter, limit=None, period=None, controls=False, rules=own)
    decision = _peek(copy, probe, probe, key)
    say(f"Rule {rule.name!r} computes its limit from each request, so the limit is not known here.")
    if until := max((quota.banned_until or 0 for quota in decision.quotas), default=0):
        say(f"The client is banned for {ceil(until - limiter.clock()):,} s more.", "red")
    if used := [quota for quota in decision.quotas if quota.used]:
        rows = ([q.rule, _format_key(q), describe_rate(q.used, q.period)] for q in used)
        table(["Rule", "Key", "Used"], rows, text_columns=3)
    else:
        hint = " If it is an address, add --address." if isinstance(key, tuple) and not own else ""
        say(f"Nothing is counted for this key, in any of the usual periods.{hint}", "yellow")
    return bool(used or until)


def _format_key(quota: Quota) -> str:
    return quota.key if isinstance(quota.key, str) else ", ".join(quota.key)


def _show(decision: Decision, passed_over: Sequence[str] = (), digest: str = "") -> None:
    verdict = f"would {'pass' if decision else 'be refused'} ({decision.reason})"
    if decision.retry_after is not None:
        verdict += f" by rule {decision.rule!r}, for {decision.retry_after:,} s more"
    if decision.delay:
        verdict += f" after waiting {decision.delay:,.12g} s"
    if decision and passed_over:
        say("Cannot tell whether a request would pass. No rule below would refuse it.", "yellow")
    else:
        say(f"A request {verdict}.", "green" if decision else "red")
    if passed_over:
        say(f"Not checked without the app's own request: {', '.join(passed_over)}.", "yellow")
    for control in decision.controls:
        say(f"By the control {describe(control)}.", "yellow")
    for name in decision.would_refuse:
        say(f"The dry run {name!r} would refuse it.", "yellow")
    if digest:
        say(f"In `throttle top` this key is {digest}.")
    if decision.quotas:
        table(
            ["Rule", "Key", "Limit", "Remaining", "Reset"],
            (
                [
                    q.rule,
                    _format_key(q),
                    describe_rate(q.limit, q.period),
                    q.remaining,
                    f"{q.reset:,} s" if q.period else f"{max(q.limit - q.remaining, 0)} held",
                ]
                for q in decision.quotas
            ),
            text_columns=3,
        )
