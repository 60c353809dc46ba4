"""The arguments of one `limit(...)`, checked where it is written and named where it is used."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import tzinfo
from typing import Any, TypedDict

from .._clients.key_functions import KeyFunction, KeyWithFallback, everyone, key_option
from .._config import checks
from .._config.rates import Duration, bare_number
from .._config.rule import Rule
from .._config.rule_arguments import Anchor, Bans, Limit, Message
from .._errors import ConfigError
from .._http.request import Request

Rates = Limit | Rule | Sequence[Rule]
"""What `limit` takes: rates, a function that computes them, or one or several rules."""


class LimitOptions(TypedDict, total=False):
    """The keywords of `limit(...)`: those of `Rule` except `path`, and `keep_per_view`."""

    period: Duration | None
    methods: str | Iterable[str] | None
    when: Callable[[Request], object] | None
    key: KeyFunction | None
    name: str | None
    cost: int | Callable[[Request], int]
    count_if: Callable[[int], object] | None
    ban: Bans | None
    dry_run: bool
    on_store_error: checks.StoreErrorPolicy | None
    algorithm: str | None
    burst: int | None
    timezone: str | tzinfo | None
    lease: Duration | None
    max_delay: Duration | None
    anchor: Anchor | None
    message: Message | None
    show_key: bool
    keep_per_view: bool


class ViewLimit:
    """The arguments of one `limit(...)`. It has no counters until a `PlacedLimit` names it.

    Attributes:
        templates: Its rules. Those without a `name=` are yet to be named after a view.
        from_rates: The one of those rules that was made from rates and options, if any.
        unnamed: How many of the rules have no `name=`.
        keeps_per_view: Whether it adds to `per_view` instead of replacing it.
        arguments: What `limit(...)` was given. A function in it equals only itself.
        stands_alone: Whether it needs a store call of its own, even beside another limit.
    """

    stands_alone = False

    def __init__(self, rates_or_rules: Sequence[Rates], options: Mapping[str, Any]) -> None:
        """Check the positional arguments and the keywords of `limit(...)`.

        Raises:
            ConfigError: A rate or an option cannot be used.
        """
        self.arguments = [*rates_or_rules], dict(options)
        options = dict(options)
        self.keeps_per_view = checks.flag("keep_per_view", options.pop("keep_per_view", False))
        given = [each for argument in rates_or_rules for each in checks.several(argument)]
        rules = [each for each in given if isinstance(each, Rule)]
        rates = [each for each in given if not isinstance(each, Rule)]
        if "path" in options or any(rule.path for rule in rules):
            raise ConfigError("a view's limit takes no path: drop it, or put the rule in rules=")
        if not given:
            raise ConfigError('limit() needs a rate, like limit("5/minute"), or a Rule')
        if options and not rates:
            raise ConfigError(f"limit() has only Rules: move {', '.join(options)} into Rule(...)")
        if (key := key_option(options.get("key"))) not in (None, everyone):
            options["key"] = KeyWithFallback(key)
        self.from_rates = Rule(_as_one(rates), **options) if rates else None
        self.templates = [self.from_rates, *rules] if self.from_rates else rules
        self.unnamed = sum(not rule.parsed.named for rule in self.templates)
        self._named: dict[tuple[str, int], tuple[Rule, ...]] = {}

    def rules(self, name: str, first: int = 1) -> tuple[Rule, ...]:
        """Return its rules. Unnamed ones are called `name`, `name#2` and so on, from `first`."""
        if (name, first) not in self._named:
            numbers = range(first, first + self.unnamed)
            names = (f"{name}#{number}" if number > 1 else name for number in numbers)
            self._named[name, first] = tuple(
                rule if rule.parsed.named else rule.replace(name=next(names))
                for rule in self.templates
            )
        return self._named[name, first]


def _as_one(rates: list[Any]) -> Limit:
    if len(rates) == 1 or not any(map(callable, rates)):
        return rates[0] if len(rates) == 1 else rates
    for rate in rates:
        Rule(rate)  # Checked now, not at the first request.

    def all_rates(request: Request) -> int | list[Any] | None:
        found = [rate(request) if callable(rate) else rate for rate in rates]
        if any(bare_number(each) == 0 for each in found):
            return 0
        return [text for each in found for text in checks.several(each)] or None

    return all_rates
