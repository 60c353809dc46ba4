"""The command that lists an app's options and rules."""

import os
from collections.abc import Iterable
from importlib.metadata import entry_points
from typing import Any, NamedTuple

import click

from throttle_core import Limiter, Rule
from throttle_core.serving import OPTION_VARIABLES
from throttle_core.views import Site

from ._loading import load_app
from ._probing import describe_store, store_failure
from ._servers import SERVER, reach_counts
from ._terminal import describe_rate, say, table


class RuleDescription(NamedTuple):
    """One rule, in words.

    Attributes:
        rule: The rule.
        limit: Its rates, or the function that computes them.
        matches: Its methods, its paths or those of its views, and its `when`.
        counts_by: "address", or the name of its key function.
        also: Its other options, where they are not the usual ones.
    """

    rule: Rule
    limit: str
    matches: str
    counts_by: str
    also: str


@click.command()
@click.argument("reference", metavar="APP")
@SERVER
def rules(reference: str) -> None:
    """List the rules, and check that the store answers.

    APP is your app or limiter, as module:attribute.
    """
    app = load_app(reference)
    limiter, options = app.limiter, app.limiter.options
    if not limiter.enabled:
        say("The limiter is switched off: enabled=False.", "yellow")
    why_not_live = reach_counts(limiter) if options["store"] is None else ""
    failure = store_failure(limiter, writing=True)
    state = "does not answer" if failure else "no server is running" if why_not_live else "answers"
    say(f"Store: {describe_store(limiter)} ({state})")
    policy = options["on_store_error"] or "the default"
    say(f"Namespace: {options['namespace']}; on_store_error: {policy}")
    proxies, header, platform = limiter.proxies
    if platform:
        say(f"Platform: {platform}, recognised from the environment")
    trusted = f"the nearest {proxies}" if isinstance(proxies, int) else _listed(proxies)
    say(f"Trusted proxies: {trusted or 'none'}; they set {header}")
    _show_sources(limiter)
    for name in ("safelist", "blocklist"):
        if entries := _listed(options[name]):
            say(f"{name.title()}: {entries}")
    plugins = (f"{e.dist.name} {e.dist.version}" for e in entry_points(group="throttle") if e.dist)
    say(f"Plugins: {', '.join(sorted(plugins)) or 'none'}")
    site = app.site or Site({"limiter": limiter})
    table(
        ["Rule", "Limit", "Matches", "Counts by", "Also"],
        ([rule.name, *words] for rule, *words in describe_rules(site)),
        text_columns=5,
    )
    routes = site.routes()
    if exempt := dict.fromkeys(path for route in routes if route.exempt for path in route.paths):
        say()
        say(f"Exempt: {', '.join(exempt)}")
    if failure:
        raise click.ClickException(failure)


def _show_sources(limiter: Limiter) -> None:
    """Say where each option that a variable can set came from, and which variables are not used."""
    by_source: dict[str, list[str]] = {}
    for name, variable in OPTION_VARIABLES.items():
        source = limiter.sources.get(name, "the defaults")
        shown = variable if source == "the environment" else name
        by_source.setdefault(source, []).append(shown)
    for source, names in by_source.items():
        say(f"From {source}: {', '.join(names)}")
    for name in (*limiter.options, "per_view"):
        variable, given_by = f"THROTTLE_{name.upper()}", limiter.sources.get(name)
        if not os.environ.get(variable, "").strip("'\", \t\r\n") or given_by == "the environment":
            continue
        if name not in OPTION_VARIABLES:
            why = f"throttle does not take {name} from the environment"
        elif given_by:
            why = f"{name} comes from {given_by}"
        else:
            why = "a Limiter that you make yourself reads no variables"
        say(f"The variable {variable} is set, but {why}.", "yellow")


def describe_rules(site: Site, others: Iterable[Rule] = ()) -> list[RuleDescription]:
    """Return the rules of a site's limiter and of its views, as `throttle rules` lists them.

    Args:
        site: What `find_site(app)` returns, or `Site({"limiter": limiter})`.
        others: More rules to list, which only the app's code charges.
    """
    paths: dict[Rule, list[Any]] = {r: list(r.path) for r in (*site.limiter.rules, *site.rules())}
    for route in site.routes():  # A view's rule has no path of its own, so it gets its routes'.
        for rule in (*route.rules(), *site.per_view_rules(route)):
            paths[rule] += [path for path in route.paths if path not in paths[rule]]
    paths |= {rule: ["calls from code"] for rule in others if rule not in paths}
    paths |= {rule: ["login attempts"] for rule in site.login_rules if rule in paths}
    return [_describe_rule(rule, site.limiter, each) for rule, each in paths.items()]


def _describe_rule(rule: Rule, limiter: Limiter, paths: list[Any]) -> RuleDescription:
    options, algorithm = limiter.options, limiter.find_algorithm(rule)
    rates = "; ".join(describe_rate(*each) for each in rule.rates or ())
    conditions = [
        ",".join(rule.methods),
        _listed(paths),
        rule.when and f"when {_name(rule.when)}",
    ]
    bans = rule.ban if isinstance(rule.ban, tuple) else [rule.ban] if rule.ban else []
    has_only_slots = rule.rates and not any(period for _, period in rule.rates)
    extras = [
        algorithm != "sliding-window" and not has_only_slots and algorithm,
        rule.burst and f"burst {rule.burst}",
        algorithm == "calendar" and (rule.timezone or options["timezone"]),
        rule.anchor and f"anchor {_name(rule.anchor)}",
        rule.overage and f"overage {_name(rule.overage)}",
        rule.notify_at and f"notify_at {' '.join(rule.notify_at)}",
        rule.cost != 1 and f"cost {_name(rule.cost)}",
        rule.count_if and f"count_if {_name(rule.count_if)}",
        bans and f"ban {' then '.join(f'{each:.12g}' for each in bans)} s",
        rule.lease and f"lease {rule.lease:.12g} s",
        rule.max_delay and f"max_delay {rule.max_delay:.12g} s",
        rule.dry_run and "dry run",
        rule.on_store_error and f"on_store_error {rule.on_store_error}",
    ]
    return RuleDescription(
        rule,
        rates or "from " * callable(rule.limit) + _name(rule.limit),
        _joined(conditions, " ") or ("the rest" if rule.name == "default" else "all"),
        _name(rule.key or options["key"] or "address"),
        _joined(extras, ", "),
    )


def _listed(entries: Any) -> str:
    several = isinstance(entries, list | tuple | set | frozenset)
    return ", ".join(map(_name, entries if several else filter(None, [entries])))


def _joined(parts: Iterable[object], separator: str) -> str:
    return separator.join(map(str, filter(None, parts)))


def _name(value: Any) -> str:
    return str(getattr(value, "__name__", None) or getattr(value, "pattern", value))
