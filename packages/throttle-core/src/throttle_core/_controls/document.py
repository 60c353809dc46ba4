"""A namespace's controls as one state. This is stored format 1.

After the tag and the expiry comes a JSON list of objects, compressed by zlib, whose checksum
shows any damage. A control of a kind that this release does not know is kept, and does nothing.
"""

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b

from .._base.errors import ConfigError
from .._base.rates import Rate, parse_rates
from .._counting.counter import HEAD, LARGEST_STATE, LASTING_TAG, Stored, emptied, is_mark
from .._http.addresses import parse_network

MAX_CONTROLS = 1000
_LONGEST_TEXT = 4_000_000
_TEXTS = ("kind", "address", "key", "rule", "limit", "shown_key")


@dataclass(frozen=True)
class Control:
    """One block, allow or override, as `limiter.controls` lists it.

    Attributes:
        kind: "block", "allow" or "override".
        expires: When it ends, in seconds on the limiter's clock.
        address: The address or network that it applies to, if any.
        key: A digest of the key that it applies to, if any.
        rule: For an override, the name of the rule.
        limit: For an override, the rates that apply instead of the rule's own.
        shown_key: For an override of a rule that has `show_key=True`, the key itself.
    """

    kind: str
    expires: float
    address: str = ""
    key: str = field(default="", repr=False)
    rule: str = ""
    limit: str = ""
    shown_key: str = ""

    @cached_property
    def id(self) -> str:
        """What `remove` takes. A control that is added again has the same id, and replaces it."""
        named = json.dumps([self.kind, self.address, self.key, self.rule])
        return blake2b(named.encode(), digest_size=6).hexdigest()

    @property
    def target(self) -> str:
        """The rule and the client that it applies to, in words."""
        client = self.address or (self.key and f"key {self.shown_key or self.key}")
        return " for ".join(filter(None, [self.rule, client]))

    @cached_property
    def network(self) -> tuple[int, int] | None:
        """The first and the last address that it applies to, as numbers."""
        return parse_network("address", self.address, "an address") if self.address else None

    @cached_property
    def rates(self) -> tuple[Rate, ...]:
        """An override's `limit`, parsed."""
        return parse_rates(self.limit, None) if self.kind == "override" else ()


def read_controls(state: bytes | None) -> list[Control] | None:
    """None if it is damaged."""
    if not state or is_mark(state):
        return []
    try:
        unpacker = zlib.decompressobj()
        text = unpacker.decompress(state[HEAD.size :], _LONGEST_TEXT)
        is_whole = state[0] == LASTING_TAG and unpacker.eof and not unpacker.unused_data
        return [*map(_control, json.loads(text))] if is_whole else None
    except (
        zlib.error,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ):
        return None


def write_controls(controls: Sequence[Control], now: int, replaced: bytes | None = None) -> Stored:
    """Even an empty document lasts as long as the one that it replaces would have.

    That is how another process tells a removal from a document that the store has lost.
    """
    earlier = (
        HEAD.unpack_from(replaced)[1] if replaced and read_controls(replaced) is not None else now
    )
    expiry = max([earlier, *map(end_of, controls)])
    if expiry <= now:
        return emptied(now)
    if len(controls) > MAX_CONTROLS:
        raise ConfigError(f"there are {MAX_CONTROLS:,} controls already: remove one, or use a CIDR")
    objects = [
        {"expires": end_of(each), **{n: text for n in _TEXTS if (text := getattr(each, n))}}
        for each in controls
    ]
    text = json.dumps(objects).encode()
    state = HEAD.pack(LASTING_TAG, expiry) + zlib.compress(text)
    if len(state) > LARGEST_STATE or len(text) > _LONGEST_TEXT:
        raise ConfigError(f"the controls would take over {LARGEST_STATE:,} bytes: remove some")
    return state, expiry - now


def end_of(control: Control) -> int:
    return round(control.expires * 1000)


def _control(fields: dict[str, str]) -> Control:
    texts = {name: str(fields.get(name, "")) for name in _TEXTS}
    control = Control(expires=int(fields["expires"]) / 1000, **texts)
    _ = (
        control.network,
        control.rates,
    )  # What cannot be read_controls must fail now, and not in a request.
    return control
