"""Reaching a store from the command, and naming it with no password."""

import asyncio
import os
import re
from ast import literal_eval
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TypeVar

import click

from throttle_core import Batch, Change, Limiter, StoreError

from ._servers import require_counts

_Answer = TypeVar("_Answer")
_TIME_TO_CONNECT = 3


def ask(limiter: Limiter, call: Callable[[], Awaitable[_Answer]]) -> _Answer:
    """In a loop of its own, once a distant store has had time to connect.

    It makes async calls, since a store made from an async client may have no other.
    """

    async def connect_and_call() -> _Answer:
        await limiter.store.aget(_probe_keys(limiter), round(limiter.clock() * 1000))
        return await call()

    # A `from_key` may query Django's database, and this loop has no other task to hold up.
    os.environ.setdefault("DJANGO_ALLOW_ASYNC_UNSAFE", "true")
    with asyncio.Runner() as runner:
        return retry_while_connecting(lambda: runner.run(connect_and_call()))


def retry_while_connecting(call: Callable[[], _Answer]) -> _Answer:
    """Repeat a call that times out, for as long as a distant store may need to connect."""
    deadline = monotonic() + _TIME_TO_CONNECT
    while True:
        try:
            return call()
        except StoreError as error:
            if not error.waited or monotonic() > deadline:
                raise


def store_failure(limiter: Limiter, *, writing: bool = False) -> str:
    async def probe() -> None:
        if writing:  # A replica, or a Redis that is full, reads but cannot count.
            keys, now = _probe_keys(limiter), round(limiter.clock() * 1000)
            await limiter.store.aapply(Batch(keys, [Change("spend", "probe", 1, 1000, 1)], now))
            await limiter.store.adelete(keys)

    try:
        ask(limiter, probe)
    except StoreError as error:
        return hide_password(str(error)) or "StoreError"
    return ""


def require_live_store(limiter: Limiter) -> None:
    require_counts(limiter)
    if failure := store_failure(limiter):
        raise click.ClickException(f"the store does not answer: {failure}")


def _probe_keys(limiter: Limiter) -> list[str]:
    return [f"{limiter.options['namespace'].strip()}:probe"]


def describe_store(limiter: Limiter) -> str:
    """Return the URL of a limiter's store with no password, or else a few words for it."""
    if (given := limiter.options["store"]) is None:
        return "the default, which the workers of one server share"
    # The limiter keeps a URL as text whose repr hides the password.
    shown = literal_eval(repr(given)) if isinstance(given, str) else repr(given)
    return hide_password(shown.strip())


def hide_password(text: str) -> str:
    """Return a store's URL or error with stars in place of any password."""
    text = re.sub(r"(://[^:/\s]*:)\S+@", r"\1***@", text)
    return re.sub(r"(password=)[^&\s]+", r"\1***", text, flags=re.IGNORECASE)
