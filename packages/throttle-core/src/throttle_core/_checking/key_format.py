"""The keys under which a store keeps a client's counters, the controls and the shared values."""

import re
from collections.abc import Callable
from urllib.parse import quote

from .._base.errors import bad_option
from .._http.identity import digest

_NAMESPACE = re.compile(r"[!-z|~]{1,64}")
_LONGEST_RULE_NAME = 100


class SharedKeys:
    """Keys for a store outside the process.

    This is stored format version 1:

        namespace:v1:{digest of the identity}:rule name:counter

    A counter is "ban", "ban-manual", "strikes", "places" for slots, or the period in milliseconds
    with any suffix of its algorithm. A calendar's, followed by "-reports", holds its thresholds.
    The braces keep a client's counters in one slot of a Redis cluster.
    """

    _longest_plain = -1
    """No identity is stored as it is, since a key may be a secret."""
    _digest_mark = ""

    def __init__(self, namespace: object, outlive_a_release: bool = True) -> None:
        self.outlive_a_release = outlive_a_release
        """Whether the store may hold what an earlier release counted."""
        if not isinstance(namespace, str) or not _NAMESPACE.fullmatch(namespace.strip()):
            raise bad_option(
                "namespace", namespace, "use 1 to 64 ASCII characters, with no space or brace"
            )
        # No namespace holds a brace, so this never begins the keys of another.
        self.prefix = namespace.strip() + ":v1:{"
        self.of_controls = namespace.strip() + ":v1:controls:{all}"
        """It is outside the prefix, so that `clear` keeps it."""

    def build_key_maker(self, rule: str, counters: list[str]) -> Callable[[str], tuple[str, ...]]:
        """A function from an identity to its key for each of these counters."""
        before, after = self._build_affixes(rule)
        ends = [after + counter for counter in counters]
        longest_plain = self._longest_plain

        def keys_for(identity: str) -> tuple[str, ...]:
            if len(identity) > longest_plain or "\n" in identity:
                identity = self._digest_mark + digest(identity)
            keys: tuple[str, ...] = ()
            for end in ends:
                keys += (f"{before}{identity}{end}",)
            return keys

        return keys_for

    def build_prefix(self, rule: str, identity: str) -> str:
        """What all this client's keys under this rule begin with, and no others."""
        return self.build_key_maker(rule, [""])(identity)[0]

    def build_shared_key(self, name: str) -> str:
        """A shared value's key. It names no rule and counter, so it is no client's key."""
        return f"{self.prefix}{digest(name)}}}:shared"

    def _build_affixes(self, rule: str) -> tuple[str, str]:
        name = quote(rule, safe="/,")
        if len(name) > _LONGEST_RULE_NAME:
            name = f"{name[:_LONGEST_RULE_NAME]}#{digest(rule)}"
        return self.prefix, f"}}:{name}:"


class MemoryKeys(SharedKeys):
    """Keys that never leave the process: short, and made with no hashing for most requests."""

    _longest_plain = 64
    _digest_mark = "#"

    def __init__(self, namespace: object) -> None:
        super().__init__(namespace, outlive_a_release=False)
        self.prefix = digest(self.prefix)[:8]

    def _build_affixes(self, rule: str) -> tuple[str, str]:
        return self.prefix + digest(rule)[:8], "\n"
