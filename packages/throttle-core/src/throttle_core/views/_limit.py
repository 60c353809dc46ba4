"""A `limit(...)`: its arguments, and the marks that it leaves on a view for a site to see.

The marks are attributes, which `functools.wraps` carries up through other decorators.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from functools import partial, update_wrapper
from itertools import count
from typing import Any, NamedTuple, TypedDict, TypeVar

from .._base import checks
from .._base.errors import ConfigError, brief
from .._base.rates import Duration, bare_number
from .._checking.plan import can_replace
from .._http.request import Request
from .._rules.arguments import Anchor, Bans, Limit, Message, Overage, Thresholds
from .._rules.keys import FromKey, KeyFunction, KeyWithFallback, everyone, key_option
from .._rules.rule import Rule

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
    overage: Overage | None
    notify_at: Thresholds | None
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
        is_in_use: Whether an app has taken it from its class or mount.
    """

    stands_alone = is_in_use = False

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

    def replaces(self, earlier: "ViewLimit") -> bool:
        """Whether it takes the place of a limit that an app factory put on the same thing before.

        It does if both have equal arguments, or if it has all of the other's `name=`s.
        """
        names = {rule.name for rule in self.templates}
        has_names = not (self.unnamed or earlier.unnamed)
        has_its_names = has_names and all(rule.name in names for rule in earlier.templates)
        return has_its_names or self.arguments == earlier.arguments


def _as_one(rates: list[Any]) -> Limit:
    if len(rates) > 1 and any(isinstance(rate, FromKey) for rate in rates):
        raise ConfigError("from_key() stands alone in a limit: have it return all of the rates")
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


View = Callable[..., Any]
_Marked = TypeVar("_Marked")

_LIMIT = "_throttle_limit_"  # One attribute each, as some decorators merge two functions' marks.
_LAYER = "_throttle_layer"
_ABOVE = "_throttle_above"
_ON_CLASS = "_throttle_class_limits"
_EXEMPT = "_throttle_exempt"
_next_serial = count().__next__


@dataclass(eq=False)
class PlacedLimit:
    """A limit on one view. The view is what names the limit's counters.

    Attributes:
        limit: The arguments of the `limit(...)`.
        name: The name of its counters, unless a rule has a `name=` of its own.
        subject: What it is named after. Two limits of one name and subject are one view that
            is served at several URLs.
        first: The number of its first unnamed rule, among all those on the view.
        is_served: Whether a site has found it on one of its routes.
        is_written_above: If a package sets this, serving the function without the limit is an
            error at any URL.
        serial: The order in which limits were placed.
    """

    limit: ViewLimit
    name: str
    subject: object
    first: int = 1
    is_served: bool = False
    is_written_above: bool = False
    serial: int = field(default_factory=_next_serial)

    @classmethod
    def on(cls, subject: object, limit: ViewLimit, first: int = 1) -> "PlacedLimit":
        """Place a limit on a function or class, and name it by that one's module and name."""
        return cls(limit, _name_of(subject), subject, first)

    @property
    def rules(self) -> tuple[Rule, ...]:
        """The limit's rules, each with its final name."""
        return self.limit.rules(self.name, self.first)


def find_replacing_rules(limits: Iterable[PlacedLimit]) -> tuple[Rule, ...]:
    """The rules of these limits that replace `per_view` for a request which they charge."""
    rules = [rule for each in limits if not each.limit.keeps_per_view for rule in each.rules]
    return tuple(filter(can_replace, rules))


class _Layer(NamedTuple):
    wrapper: View
    view: View
    limits: Sequence[PlacedLimit]


def decorate(
    view: View,
    placed: PlacedLimit | None,
    wrap: Callable[[View, Sequence[PlacedLimit]], View],
    hidden: object = None,
) -> Any:
    """Put a limit on a view. Adjacent limits share one wrapper, and so one store call.

    Args:
        view: The function to limit. It may be the wrapper of another limit.
        placed: The limit. With None the view gets a wrapper, but no further limit.
        wrap: `wrap(view, limits)` returns a function that checks the limits and calls the view.
        hidden: A function inside the view, whose marks a decorator has failed to copy.

    Returns:
        The wrapper, with the view's name and marks.

    Raises:
        ConfigError: `view` is not callable.
    """
    if not callable(view):
        raise ConfigError(
            f'{brief(view)} is not a view. A limit needs its brackets, as in @limit("5/minute")'
        )
    inner, limits = view, [placed] if placed else []
    # Not by the mark alone: a decorator in between, such as login_required, has a copy of it.
    layer = getattr(view, _LAYER, None)
    if layer and layer.wrapper is view:
        together = [*limits, *layer.limits]
        if not any(each.limit.stands_alone for each in together):
            inner, limits = layer.view, together
    wrapper = wrap(inner, limits)
    own = dict(vars(wrapper))
    update_wrapper(wrapper, view)
    vars(wrapper).update(own, **{_LAYER: _Layer(wrapper, inner, limits)})
    if placed:
        vars(wrapper)[f"{_LIMIT}{placed.serial}"] = placed
        _number([*limits_on(wrapper), *limits_on(hidden)])
        below: Any = view
        while inspect.isfunction(below):
            vars(below)[_ABOVE] = below, placed
            below = getattr(below, "__wrapped__", None)
    return wrapper


def decorate_class(cls: Any, limit: ViewLimit, decorator: Callable[[View], View]) -> None:
    """Have a class's `as_view` put `decorator` on each function that it makes, for subclasses too.

    Raises:
        ConfigError: The class has no `as_view`.
    """
    if not hasattr(cls, "as_view"):
        raise ConfigError(
            f"{cls.__name__} is not a view class: put the limit on one of its methods"
        )
    earlier = vars(cls).get(_ON_CLASS, ())
    if any(limit.arguments == each.arguments for each in earlier):
        return
    original = inspect.getattr_static(cls, "as_view")

    def as_view(subclass: type, /, *args: Any, **kwargs: Any) -> View:
        view, limit.is_in_use = original.__get__(None, subclass)(*args, **kwargs), True
        return decorator(view) if limit in getattr(cls, _ON_CLASS) else view

    cls.as_view = classmethod(as_view)
    setattr(
        cls,
        _ON_CLASS,
        [limit, *(each for each in earlier if not (each.is_in_use and limit.replaces(each)))],
    )


def limits_on(view: object, owner: object = None, method: str = "") -> list[PlacedLimit]:
    """Return the limits that are on a view, from the top.

    Any that were placed with no subject are now named after `owner`, or after its `method`.
    """
    marks = getattr(view, "__dict__", {})
    limits = [mark for name, mark in marks.items() if name.startswith(_LIMIT)]
    limits.sort(key=lambda placed: -placed.serial)
    if owner and (nameless := [placed for placed in limits if placed.subject is None]):
        for placed in nameless:
            placed.name, placed.subject = f"{_name_of(owner)}.{method}".rstrip("."), owner
        _number(limits)
    return limits


def find_limit_left_out(view: object) -> PlacedLimit | None:
    """A limit that was put on this very function or its class too late to be served with it."""
    below, placed = getattr(view, _ABOVE, (None, None))
    if view is not None and below == view:
        return placed
    cls = getattr(view, "view_class", None) or getattr(view, "cls", None)
    present = [each.limit for each in limits_on(view)]
    absent = [each for each in getattr(cls, _ON_CLASS, ()) if not any(map(each.replaces, present))]
    return PlacedLimit.on(cls, absent[0]) if absent else None


def mark_exempt(target: _Marked) -> _Marked:
    """Mark a view, class or other object as exempt from the site's limits, and return it."""
    setattr(getattr(target, "__func__", target), _EXEMPT, True)
    return target


def is_exempt(*targets: object) -> bool:
    """Whether `mark_exempt` has marked any of these.

    A class's exemption is not inherited: nobody who adds a subclass would think of it.
    """
    return any(_EXEMPT in getattr(target, "__dict__", ()) for target in targets)


def _number(limits: Sequence[PlacedLimit]) -> None:
    """Decorators are applied from the bottom, so each new one moves the others down."""
    taken: dict[str, int] = {}
    for placed in limits:
        above = taken.get(placed.name, 0)
        placed.first = max(placed.first, above + 1)
        taken[placed.name] = above + placed.limit.unnamed


def _name_of(subject: object) -> str:
    while isinstance(subject, partial):
        subject = subject.func
    named: Any = subject if hasattr(subject, "__qualname__") else type(subject)
    return f"{named.__module__}.{named.__qualname__}"
