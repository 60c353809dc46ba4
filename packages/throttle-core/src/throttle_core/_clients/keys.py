"""Keys, from what a callback returns to the identity that is counted.

An identity is an address, or other text behind a one-character tag. So a custom key never shares
a counter with an address that is spelt the same.
"""

import re
from base64 import urlsafe_b64encode
from collections.abc import Callable
from hashlib import blake2b
from typing import cast
from uuid import UUID

from .._config.checks import is_int, not_awaitable, optional_callback
from .._errors import bad_option
from .._http.request import Request

Key = str | int | UUID
KeyFunction = Callable[[Request], Key | None]

CUSTOM = "="
NAMED_PEER = "?"
PREFLIGHT = "~"
EVERYONE = "*"

HTTP_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def header(name: str) -> KeyFunction:
    """A key that is the first comma-separated value of this request header.

    Only the first, so that a client cannot mint a counter by adding a second line of junk.
    """
    lower = header_name("header", name)

    def first_value(request: Request) -> str:
        return request.headers.get(lower, "").partition(",")[0].strip()

    first_value.__name__ = first_value.__qualname__ = f"header({name.strip()!r})"
    return first_value


def everyone(request: Request) -> str:
    """A key that puts all clients on one counter."""
    return EVERYONE


def key_option(key: KeyFunction | None) -> KeyFunction | None:
    if isinstance(key, str) or key is cast(object, header):
        raise bad_option(
            "key", key, 'use a function that takes (request), like header("X-API-Key")'
        )
    return optional_callback("key", key, "request")


def header_name(option: str, name: object) -> str:
    if not isinstance(name, str) or not HTTP_TOKEN.fullmatch(name.strip()):
        raise bad_option(option, name, 'use the name of one header, like "X-Real-IP"')
    if name.strip().startswith("HTTP_"):
        spelt = name.strip().removeprefix("HTTP_").replace("_", "-").title()
        raise bad_option(option, name, f'use the name that is sent: "{spelt}"')
    return name.strip().lower()


def key_text(key: object, rule: str) -> str:
    if isinstance(key, str):
        return key
    if is_int(key):
        return str(int(key))
    if isinstance(key, UUID):
        return str(key)
    not_awaitable(f"rule {rule!r}: key", key)
    # The value stays out of the message: it may be a secret.
    raise TypeError(f"rule {rule!r}: a key is text, an int or a UUID, not {type(key).__name__}")


def untagged(identity: str) -> str:
    identity = identity.removeprefix(PREFLIGHT)
    return identity[1:] if identity[0] in (CUSTOM, NAMED_PEER) else identity


def digest(text: str) -> str:
    hashed = blake2b(text.encode("utf-8", "surrogatepass"), digest_size=12)
    return urlsafe_b64encode(hashed.digest()).decode()
