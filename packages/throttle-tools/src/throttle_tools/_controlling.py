"""The commands that add, list and remove controls."""

import getpass
import os
import re
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

import click

from throttle_core import Action, Control, Limiter, Rule, StoreError
from throttle_host import HostStore

from ._loading import ADDRESS, Client, load_app, load_counter, load_rule, warn_of_a_digest
from ._probing import ask, require_live_store
from ._servers import SERVER
from ._terminal import describe_rate, say, table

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


def _check_note(context: click.Context, option: click.Parameter, note: str) -> str:
    """Here, since a reset is made before it is recorded."""
    if len(" ".join(note.split())) > Action.LONGEST_NOTE:
        raise click.BadParameter(f"use at most {Action.LONGEST_NOTE} characters")
    return note


NOTE = click.option(
    "--note",
    metavar="TEXT",
    default="",
    callback=_check_note,
    help="Why you do this. The history keeps it, with your user name.",
)


@click.command()
@click.argument("app")
@click.argument("client", required=False)
@_KEY
@_FOR
@NOTE
@SERVER
def block(app: str, client: str | None, key: tuple[str, ...], duration: str, note: str) -> None:
    """Block a client for a time, so that its requests get 403.

    APP is your app or limiter, as module:attribute. CLIENT is an address or a CIDR. To block every
    request that is counted under a key, give --key instead. The limiter needs controls=True.
    """
    limiter = load_app(app).limiter
    warn_of_a_digest(key)
    _add(limiter, partial(limiter.controls.ablock, client, key=_key(key)), duration, note)


@click.command()
@click.argument("app")
@click.argument("client", required=False)
@_KEY
@_FOR
@NOTE
@SERVER
def allow(app: str, client: str | None, key: tuple[str, ...], duration: str, note: str) -> None:
    """Exempt a client from every limit for a time.

    APP is your app or limiter, as module:attribute. CLIENT is an address or a CIDR. To exempt a
    value of the limiter's own key= function, give --key instead. A rule's key cannot be exempted.
    The limiter needs controls=True.
    """
    limiter = load_app(app).limiter
    warn_of_a_digest(key)
    _add(limiter, partial(limiter.controls.aallow, client, key=_key(key)), duration, note)


@click.command()
@click.argument("app")
@click.argument("rule")
@click.argument("rates")
@_KEY
@ADDRESS
@_FOR
@NOTE
@SERVER
def override(
    app: str, rule: str, rates: str, key: tuple[str, ...], address: bool, duration: str, note: str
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
    add = partial(limiter.controls.aoverride, found, rates, key=asked)
    given = _add(limiter, add, duration, note)
    _warn_of_new_counters(found, given)
    if given.key and _ADDRESS_LIKE.fullmatch(key[0].strip()):
        say("That was taken for a custom key. If it is an address, add --address.", "yellow")
    elif given.key and found in limiter.rules and not (found.key or limiter.options["key"]):
        say("But this rule counts requests by address, and that key is not one.", "yellow")


@click.command()
@click.argument("app")
@click.option("--remove", metavar="ID", help="Remove the control that has this id in the list.")
@NOTE
@click.option("--history", is_flag=True, help="List the last 200 actions of operators instead.")
@SERVER
def controls(app: str, remove: str | None, note: str, history: bool) -> None:
    """List or remove the blocks, allows and overrides in force.

    APP is your app or limiter, as module:attribute. The limiter needs controls=True, except for
    --history.
    """
    if history and remove is not None:
        raise click.UsageError("give either --history or --remove ID")
    if note and remove is None:
        raise click.UsageError("--note goes with --remove ID")
    limiter = load_app(app).limiter
    if history:
        _show_history(_ask_store(limiter, limiter.controls.ahistory))
    elif remove is not None:
        if not _ask(limiter, lambda: limiter.controls.aremove(remove, by=_find_user(), note=note)):
            raise click.ClickException(f"no control has the id {remove!r}")
        say("It is removed. Running servers follow within a second.", "bold")
    elif in_force := _ask(limiter, limiter.controls.alist):
        table(
            ["Id", "Kind", "Target", "Limit", "Until (UTC)", "By"],
            (
                [c.id, c.kind, c.target, c.limit, _format_time(c.expires), _sign(c)]
                for c in in_force
            ),
            text_columns=6,
        )
    else:
        say("No control is in force.")


def _find_user() -> str:
    """Who runs the command. Under sudo, that is the person and not the app's account."""
    try:
        name = os.environ.get("SUDO_USER", "").strip() or getpass.getuser()
    except (KeyError, OSError):  # A container may run as a user that has no name.
        name = ""
    return name.strip()[: Action.LONGEST_BY] or "unknown"


def record_reset(limiter: Limiter, rule: Rule, client: Client, note: str) -> None:
    """The reset has been made, so a failure here is only a warning."""
    record = partial(limiter.controls.arecord, "reset", rule, client, by=_find_user(), note=note)
    try:
        ask(limiter, record)
    except StoreError as error:
        say(f"The reset is made, but the history may not show it: {error}", "yellow")


def _sign(control: Control) -> str:
    return ": ".join(filter(None, [control.by, control.note]))


def _show_history(actions: list[Action]) -> None:
    for each in actions:
        what = f"{each.kind} {each.target}" + (f" to {each.limit}" if each.limit else "")
        if each.expires and each.kind != "remove":
            what += f", until {_format_time(each.expires)}"
        note = f" ({each.note})" if each.note else ""
        say(f"{_format_time(each.time)} UTC  {each.by or 'unknown'}: {what}{note}")
    if not actions:
        say("No action is recorded.")


def describe(control: Control) -> str:
    what = f"{control.kind} {control.target}" + (f" to {control.limit}" if control.limit else "")
    return f"{control.id}: {what}, until {_format_time(control.expires)} UTC"


def _warn_of_new_counters(rule: Rule, override: Control) -> None:
    """A rule has one counter for each period, so another period has counted nothing yet."""
    if rule.rates is None:
        say("Counts start from zero, unless the rule computes a rate of the same period.", "yellow")
        return
    periods = {period for _, period in rule.rates}
    rates = Rule(override.limit).rates or ()
    if new := [describe_rate(limit, period) for limit, period in rates if period not in periods]:
        say(f"The rule has no rate of that period, so {', '.join(new)} starts from zero.", "yellow")


def _add(
    limiter: Limiter, add: Callable[..., Awaitable[Control]], duration: str, note: str
) -> Control:
    control = _ask(limiter, partial(add, duration=duration, by=_find_user(), note=note))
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
    return _ask_store(limiter, call)


def _ask_store(limiter: Limiter, call: Callable[[], Awaitable[_Answer]]) -> _Answer:
    require_live_store(limiter)
    try:
        return ask(limiter, call)
    except StoreError as error:
        raise click.ClickException(f"the store did not confirm that: {error}") from None


def _key(parts: tuple[str, ...]) -> str | tuple[str, ...] | None:
    parts = tuple(map(str.strip, parts))
    return parts[0] if len(parts) == 1 else parts or None


def _format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S")
