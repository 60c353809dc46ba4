"""Looking into a live limiter: its rules, one request, one client."""

import asyncio
import re
from collections.abc import Iterable, Mapping
from importlib.metadata import entry_points
from typing import Any

from click import ClickException

from throttle_core import (
    Batch,
    Change,
    Decision,
    Limiter,
    MemoryStore,
    RequestInfo,
    Rule,
    StoreError,
)

from ._terminal import rate, say, table

Client = tuple[str, ...] | RequestInfo

# The async calls are used throughout: a store made from an async client may have no other.


def show_rules(limiter: Limiter) -> None:
    options = limiter.options
    if not limiter.enabled:
        say("The limiter is switched off: enabled=False.", "yellow")
    failure = _failure(limiter, writing=True)
    say(f"Store: {_store_name(limiter)} ({'does not answer' if failure else 'answers'})")
    say(f"Namespace: {options['namespace']}; on_store_error: {options['on_store_error']}")
    proxies = options["trusted_proxies"]
    trusted = f"the nearest {proxies}" if isinstance(proxies, int) else _listed(proxies)
    say(f"Trusted proxies: {trusted or 'none'}; they set {options['forwarded_header']}")
    for name in ("safelist", "blocklist"):
        if entries := _listed(options[name]):
            say(f"{name.title()}: {entries}")
    plugins = (f"{e.dist.name} {e.dist.version}" for e in entry_points(group="throttle") if e.dist)
    say(f"Plugins: {', '.join(sorted(plugins)) or 'none'}")
    table(
        ["Rule", "Limit", "Matches", "Counts by", "Also"],
        (_rule_row(rule, options) for rule in limiter.rules),
        text_columns=5,
    )
    if failure:
        raise ClickException(failure)


def explain(limiter: Limiter, request: RequestInfo) -> None:
    failure = _failure(limiter)
    if failure:
        limiter = Limiter(**{**limiter.options, "store": MemoryStore()})
    decision = asyncio.run(limiter.apeek(None, request))
    client = decision.request and decision.request.ip
    behind = f", behind the proxy {request.remote_addr}" if client != request.remote_addr else ""
    say(f"Client: {client}{behind}")
    _show(decision)
    if failure:
        raise ClickException(f"the store does not answer, so these are not live counts: {failure}")
    if decision.quotas and isinstance(limiter.store, MemoryStore):
        say("These are not live counts: a memory store keeps those in the app's process.", "yellow")


def status(limiter: Limiter, rule: Rule, key: Client) -> bool:
    """Whether anything is counted for this client."""
    _need_live_store(limiter)
    if callable(rule.limit) and isinstance(key, tuple):
        raise ClickException(
            f"rule {rule.name!r} computes its limit from the request: add --address if it counts "
            "by address, or give module:attribute of a Rule with the same name and a fixed limit"
        )
    limiter.enabled = True  # One that is switched off still holds counts.
    decision = asyncio.run(limiter.apeek(rule, key, cost=1 if callable(rule.cost) else None))
    if decision.degraded:
        raise ClickException("the store stopped answering")
    _show(decision)
    if decision and all(quota.remaining == quota.limit for quota in decision.quotas):
        by_address = rule in limiter.rules and not limiter.options["key"]
        may_be_address = isinstance(key, tuple) and not (rule.key or by_address)
        hint = " If it is an address, add --address." if may_be_address else ""
        say()
        say(f"Nothing is counted for this key.{hint}", "yellow")
        return False
    return True


def reset(limiter: Limiter, rule: Rule, key: Client) -> None:
    _need_live_store(limiter)
    cannot_be_shown = callable(rule.limit) and isinstance(key, tuple)
    was_counted = cannot_be_shown or status(limiter, rule, key)
    if not asyncio.run(limiter.areset(rule, key)):
        raise ClickException("the store did not take the reset")
    if was_counted:
        say()
        say("That is now reset. Running servers let the client in within a second.", "bold")


def _show(decision: Decision) -> None:
    verdict = f"would {'pass' if decision else 'be refused'} ({decision.reason})"
    if decision.retry_after is not None:
        verdict += f" by rule {decision.rule!r}, for {decision.retry_after:,} s more"
    say(f"A request {verdict}.", "green" if decision else "red")
    for name in decision.would_refuse:
        say(f"The dry run {name!r} would refuse it.", "yellow")
    if decision.quotas:
        table(
            ["Rule", "Key", "Limit", "Remaining", "Reset"],
            (
                [q.rule, _listed(q.key), rate(q.limit, q.period), q.remaining, f"{q.reset:,} s"]
                for q in decision.quotas
            ),
            text_columns=3,
        )


def _need_live_store(limiter: Limiter) -> None:
    if isinstance(limiter.store, MemoryStore):
        raise ClickException(
            "this limiter counts in the memory of the app's process, which is out of reach from "
            "here: restart the app to forget its counts, or give it a SQLite or Redis store"
        )
    if failure := _failure(limiter):
        raise ClickException(f"the store does not answer: {failure}")


def _failure(limiter: Limiter, *, writing: bool = False) -> str:
    keys = [f"{limiter.options['namespace'].strip()}:probe"]
    now = round(limiter.clock() * 1000)

    async def probe() -> None:
        await limiter.store.aget(keys, now)
        if writing:  # A replica, or a Redis that is full, reads but cannot count.
            await limiter.store.aapply(Batch(keys, [Change("spend", "probe", 1, 1000, 1)], now))
            await limiter.store.adelete(keys)

    try:
        asyncio.run(probe())
    except StoreError as error:
        return _without_password(str(error)) or "StoreError"
    return ""


def _store_name(limiter: Limiter) -> str:
    given = limiter.options["store"]
    return _without_password(given.strip() if isinstance(given, str) else repr(given))


def _without_password(text: str) -> str:
    text = re.sub(r"(://[^:/\s]*:)\S+@", r"\1***@", text)
    return re.sub(r"(password=)[^&\s]+", r"\1***", text)


def _rule_row(rule: Rule, options: Mapping[str, Any]) -> list[str]:
    algorithm = rule.algorithm or options["algorithm"]
    rates = "; ".join(rate(*each) for each in rule.rates or ())
    conditions = [
        ",".join(rule.methods),
        _listed(rule.path),
        rule.when and f"when {_name(rule.when)}",
    ]
    extras = [
        algorithm != "sliding-window" and algorithm,
        rule.burst and f"burst {rule.burst}",
        str(algorithm).lower() == "calendar" and (rule.timezone or options["timezone"]),
        rule.cost != 1 and f"cost {_name(rule.cost)}",
        rule.count_if and f"count_if {_name(rule.count_if)}",
        rule.ban and f"ban {rule.ban:.12g} s",
        rule.dry_run and "dry run",
        rule.on_store_error and f"on_store_error {rule.on_store_error}",
    ]
    return [
        rule.name,
        rates or f"from {_name(rule.limit)}",
        _joined(conditions, " ") or ("the rest" if rule.name == "default" else "all"),
        _name(rule.key or options["key"] or "address"),
        _joined(extras, ", "),
    ]


def _listed(entries: Any) -> str:
    several = isinstance(entries, list | tuple | set | frozenset)
    return ", ".join(map(_name, entries if several else filter(None, [entries])))


def _joined(parts: Iterable[object], separator: str) -> str:
    return separator.join(map(str, filter(None, parts)))


def _name(value: Any) -> str:
    return str(getattr(value, "__name__", None) or getattr(value, "pattern", value))
