"""The commands that add, list and remove controls."""

import re
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import TypeVar

import click

from throttle_core import Control, Limiter, Rule, StoreError
from throttle_host import HostStore

from ._loading import ADDRESS, load_app, load_counter, load_rule, warn_of_a_digest
from ._probing import ask, require_live_store
from ._servers import SERVER
from ._terminal import rate, say, table

_Answer = TypeVar("_Answer")
_ADDRESS_LIKE = re.compile(r"\d+(\.\d+){3}|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:/]*")
_FOR = click.option(
    "--for",
    "duration",
    metavar="DURATION",
    required=True,
    help='How long the change lasts, such as 90s, 1h or "3 days".',
)
_KEY = click.option(
    "--key",
    metavar="KEY",
    multiple=True,
    help="The client's key. If the key is a tuple, repeat the option for each part.",
)


@click.command()
@click.argument("app")
@click.argument("client", required=False)
@_KEY
@_FOR
@SERVER
def block(app: str, client: str | None, key: tuple[str, ...], duration: str) -> None:
    """Block a client for a time, so that its requests get 403.

    APP is your app or limiter, as module:attribute. CLIENT is an address or a CIDR. To block every
    request that is counted under a key, give --key instead. The limiter needs controls=True.
    """
    limiter = load_app(app).limiter
    warn_of_a_digest(key)
    _add(limiter, lambda: limiter.controls.ablock(client, key=_key(key), duration=duration))


@click.command()
@click.argument("app")
@click.argument("client", required=False)
@_KEY
@_FOR
@SERVER
def allow(app: str, client: str | None, key: tuple[str, ...], duration: str) -> None:
    """Exempt a client from every limit for a time.

    APP is your app or limiter, as module:attribute. CLIENT is an address or a CIDR. To exempt a
    value of the limiter's own key= function, give --key instead. A rule's key cannot be exempted.
    The limiter needs controls=True.
    """
    limiter = load_app(app).limiter
    warn_of_a_digest(key)
    _add(limiter, lambda: limiter.controls.aallow(client, key=_key(key), duration=duration))


@click.command()
@click.argument("app")
@click.argument("rule")
@click.argument("rates")
@_KEY
@ADDRESS
@_FOR
@SERVER
def override(
    app: str, rule: str, rates: str, key: tuple[str, ...], address: bool, duration: str
) -> None:
    """Change a rule's rates for a time.

    APP is your app or limiter, as module:attribute. RULE is a rule's name, or a Rule as
    module:attribute. RATES are the new rates, such as 500/minute. They apply to every client,
    unless you give --key. The limiter needs controls=True.
    """
    if key or address:
        limiter, found, client = load_counter(app, rule, key, address)
        asked = _key(client) if isinstance(client, tuple) else client
    else:
        limiter, found, asked = (loaded := load_app(app)).limiter, load_rule(rule, loaded), None
    given = _add(
        limiter, lambda: limiter.controls.aoverride(found, rates, key=asked, duration=duration)
    )
    _warn_of_new_counters(found, given)
    if given.key and _ADDRESS_LIKE.fullmatch(key[0].strip()):
        say("That was taken for a custom key. If it is an address, add --address.", "yellow")
    elif given.key and found in limiter.rules and not (found.key or limiter.options["key"]):
        say("But this rule counts requests by address, and that key is not one.", "yellow")


@click.command()
@click.argument("app")
@click.option("--remove", metavar="ID", help="Remove the control that has this id in the list.")
@SERVER
def controls(app: str, remove: str | None) -> None:
    """List or remove the blocks, allows and overrides in force.

    APP is your app or limiter, as module:attribute. The limiter needs controls=True.
    """
    limiter = load_app(app).limiter
    if remove is not None:
        if not _ask(limiter, lambda: limiter.controls.aremove(remove)):
            raise click.ClickException(f"no control has the id {remove!r}")
        say("It is removed. Running servers follow within a second.", "bold")
    elif in_force := _ask(limiter, limiter.controls.alist):
        table(
            ["Id", "Kind", "Target", "Limit", "Until (UTC)"],
            ([each.id, each.kind, each.target, each.limit, _until(each)] for each in in_force),
            text_columns=5,
        )
    else:
        say("No control is in force.")


def describe(control: Control) -> str:
    what = f"{control.kind} {control.target}" + (f" to {control.limit}" if control.limit else "")
    return f"{control.id}: {what}, until {_until(control)} UTC"


def _warn_of_new_counters(rule: Rule, override: Control) -> None:
    """A rule has one counter for each period, so another period has counted nothing yet."""
    if rule.rates is None:
        say("Counts start from zero, unless the rule computes a rate of the same period.", "yellow")
        return
    periods = {period for _, period in rule.rates}
    rates = Rule(override.limit).rates or ()
    if new := [rate(limit, period) for limit, period in rates if period not in periods]:
        say(f"The rule has no rate of that period, so {', '.join(new)} starts from zero.", "yellow")


def _add(limiter: Limiter, call: Callable[[], Awaitable[Control]]) -> Control:
    control = _ask(limiter, call)
    say(f"Control {describe(control)}.", "bold")
    say("Running servers follow within a second.")
    if isinstance(limiter.store, HostStore):
        say("The control ends with this server, since the limiter has no store=.", "yellow")
    if not limiter.enabled:
        say("But the limiter is switched off: enabled=False.", "yellow")
    return control


def _ask(limiter: Limiter, call: Callable[[], Awaitable[_Answer]]) -> _Answer:
    if not limiter.options["controls"]:
        raise click.ClickException(
            "this limiter reads no controls: give it controls=True, and deploy"
        )
    require_live_store(limiter)
    try:
        return ask(limiter, call)
    except StoreError as error:
        raise click.ClickException(f"the store did not confirm that: {error}") from None


def _key(parts: tuple[str, ...]) -> str | tuple[str, ...] | None:
    parts = tuple(map(str.strip, parts))
    return parts[0] if len(parts) == 1 else parts or None


def _until(control: Control) -> str:
    return datetime.fromtimestamp(control.expires, UTC).strftime("%Y-%m-%d %H:%M:%S")
