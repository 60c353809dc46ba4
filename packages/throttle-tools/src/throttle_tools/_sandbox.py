"""A copy of an app's limiter that is safe to replay a log through."""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from throttle_core import FromKey, Headers, Limiter, MemoryStore, Rule, everyone, from_key

from ._loading import copy_limiter
from ._reading.fields import headers_in

CORE = "the limiter"
"""Who is asking for a header when no callback is."""


class LoggedHeaders(Headers):
    """The headers of the line being replayed. It keeps note of which were asked for in vain."""

    def __init__(self) -> None:
        self.source: str | Mapping[str, str] = ""
        self.was_read = False
        self.asker = CORE
        self._asked: set[tuple[str, str]] = set()
        self._found: set[str] = set()

    def find(self, name: str) -> str | None:
        self.was_read = True
        self._asked.add((self.asker, name))
        value = self._values().get(name)
        if value is not None:
            self._found.add(name)
        return value

    def __contains__(self, name: object) -> bool:
        # The limiter also asks after headers that it has no need of, to warn of a lone proxy.
        return name in self._values() if self.asker == CORE else super().__contains__(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values())

    def lacking(self) -> dict[str, list[str]]:
        """For each who asked, the headers that it never found."""
        lacking: dict[str, list[str]] = {}
        for asker, name in sorted(self._asked):
            if name not in self._found:
                lacking.setdefault(asker, []).append(name)
        return lacking

    def _values(self) -> Mapping[str, str]:
        if isinstance(self.source, str):
            self.source = headers_in(self.source)
        return self.source


class Sandbox:
    """It has a fresh memory store and no observers, and outlives a callback that raises.

    Callbacks are written for live requests, and may well reach for a session that no log has.
    """

    def __init__(self, original: Limiter, headers: LoggedHeaders) -> None:
        self._headers = headers
        self.errors: dict[str, str] = {}
        options = original.options
        self.limiter = Limiter(
            rules=[self._rule(rule) for rule in original.rules],
            algorithm=options["algorithm"],
            timezone=options["timezone"],
            key=self._watched("the limiter's key", options["key"], None),
            safelist=self._list("the safelist", options["safelist"]),
            blocklist=self._list("the blocklist", options["blocklist"]),
            trusted_proxies=options["trusted_proxies"],
            forwarded_header=options["forwarded_header"],
            ipv6_prefix=options["ipv6_prefix"],
            store=MemoryStore(max_keys=sys.maxsize),
            headers=None,
        )

    def _rule(self, rule: Rule) -> Rule:
        owner = f"rule {rule.name!r}"
        return rule.replace(
            limit=self._watched(owner, rule.limit, None),
            when=self._watched(owner, rule.when, False),
            key=self._watched(owner, rule.key, None),
            cost=self._watched(owner, rule.cost, 1),
            count_if=self._watched(owner, rule.count_if, True),
            anchor=self._watched(owner, rule.anchor, None),
            overage=self._watched(owner, rule.overage, None),
            notify_at=None,
        )

    def _list(self, owner: str, entries: Any) -> Any:
        if isinstance(entries, list | tuple | set | frozenset):
            return [self._watched(owner, entry, False) for entry in entries]
        return self._watched(owner, entries, False)

    def _watched(self, owner: str, option: Any, if_it_raises: object) -> Any:
        if isinstance(option, FromKey):
            return from_key(self._watched(owner, option.function, if_it_raises))
        if not callable(option) or option is everyone:
            return option
        callback: Callable[[object], object] = option

        def watched(argument: object) -> object:
            previous, self._headers.asker = self._headers.asker, owner
            try:
                return callback(argument)
            except Exception as error:
                self.errors.setdefault(owner, f"{type(error).__name__}: {error}")
                return if_it_raises
            finally:
                self._headers.asker = previous

        return watched


def under(algorithm: str, limiter: Limiter) -> Limiter:
    """The same limits, with this algorithm for every rule, and without the options of any other."""
    name = Rule("1/minute", algorithm=algorithm).algorithm
    dropped = ["burst", "max_delay"] * (name != "token-bucket")
    dropped += ["timezone", "anchor", "overage", "notify_at"] * (name != "calendar")
    rules = [rule.replace(algorithm=name, **dict.fromkeys(dropped)) for rule in limiter.rules]
    return copy_limiter(
        limiter, limit=None, period=None, store="memory://", rules=rules, algorithm=name
    )
