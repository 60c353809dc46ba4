"""Whether a store answers, and its name with no password."""

import asyncio
import re

from throttle_core import Batch, Change, Limiter, StoreError


def store_failure(limiter: Limiter, *, writing: bool = False) -> str:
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


def store_name(limiter: Limiter) -> str:
    given = limiter.options["store"]
    return _without_password(given.strip() if isinstance(given, str) else repr(given))


def _without_password(text: str) -> str:
    text = re.sub(r"(://[^:/\s]*:)\S+@", r"\1***@", text)
    return re.sub(r"(password=)[^&\s]+", r"\1***", text)
