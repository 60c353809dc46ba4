"""Keys, from what a callback returns to the identity that is counted.

An identity is an address, or other text behind a one-character tag. So a custom key never shares
a counter with an address that is spelt the same, nor a tuple with any text.
"""

import json
from base64 import urlsafe_b64encode
from hashlib import blake2b
from uuid import UUID

from .._base.checks import is_int, not_awaitable
from .request import NO_PEER

KeyPart = str | int | UUID
Key = KeyPart | tuple[KeyPart, ...]

CUSTOM = "="
TUPLE = "("
NAMED_PEER = "?"
PREFLIGHT = "~"
EVERYONE = "*"
_SHOWN_DIGEST = 8


def identity_of_key(key: object, rule: str) -> str:
    if not isinstance(key, tuple):
        return CUSTOM + _text(key, rule)
    parts = [_text(part, rule) for part in key]
    return CUSTOM + parts[0] if len(parts) == 1 else TUPLE + json.dumps(parts)


def is_custom(identity: str) -> bool:
    return identity.removeprefix(PREFLIGHT)[0] in (CUSTOM, TUPLE)


def is_empty(key: object) -> bool:
    """Whether what a callback returned is no key at all."""
    if isinstance(key, tuple):
        return not key or any(part is None or part == "" for part in key)
    return key is None or key == ""


def key_in(identity: str) -> str | tuple[str, ...]:
    """As app code would name it."""
    identity = identity.removeprefix(PREFLIGHT)
    if identity[0] == TUPLE:
        return tuple(json.loads(identity[1:]))
    return identity[1:] if identity[0] in (CUSTOM, NAMED_PEER) else identity


def show_identity(identity: str, shows_key: bool) -> str:
    """An address as it is. A key may be a secret, so unless it is to be shown, a short digest."""
    identity = identity.removeprefix(PREFLIGHT)
    if identity[0] not in (CUSTOM, TUPLE):
        return identity.removeprefix(NAMED_PEER) or NO_PEER
    if not shows_key and identity != CUSTOM + EVERYONE:
        return "#" + digest(identity)[:_SHOWN_DIGEST]
    key = key_in(identity)
    return key if isinstance(key, str) else ", ".join(key)


def digest(text: str) -> str:
    hashed = blake2b(text.encode("utf-8", "surrogatepass"), digest_size=12)
    return urlsafe_b64encode(hashed.digest()).decode()


def _text(part: object, rule: str) -> str:
    if isinstance(part, str):
        return part
    if is_int(part):
        return str(int(part))
    if isinstance(part, UUID):
        return str(part)
    not_awaitable(f"rule {rule!r}: key", part)
    # The value stays out of the message: it may be a secret.
    raise TypeError(
        f"rule {rule!r}: a key is text, an int, a UUID or a tuple of those, "
        f"not {type(part).__name__}"
    )
