"""The limiter's options and their defaults."""

from collections.abc import Callable, Iterable, Iterator
from datetime import tzinfo
from typing import Any, Literal, TypedDict, cast

from ._base.checks import StoreErrorPolicy, no_unknown_options
from ._base.errors import SecretUrl
from ._base.rates import Duration
from ._checking.decision import Responder
from ._checking.engine import read_system_clock
from ._checking.reporting import Observer
from ._checking.thresholds import OnThreshold
from ._http.headers import HeaderFunction
from ._rules.arguments import Limit
from ._rules.keys import KeyFunction
from ._rules.router import IpObject, ListEntry
from ._rules.rule import Rule
from ._stores.protocol import Store

HeaderStyle = Literal["ratelimit", "draft-10", "x-ratelimit"]


class LimiterOptions(TypedDict, total=False):
    """The keywords that `Limiter`, `wrap`, the middlewares and `Throttle` take.

    A plain middleware needs `limit`, `rules` or a `blocklist`. A limiter that you use only for
    calls such as `hit` needs none of them.

    If `store`, `enabled`, `namespace`, `trusted_proxies` or `forwarded_header` is left out, it is
    read from an environment variable such as `THROTTLE_STORE`. `Limiter` itself reads none of them.

    Attributes:
        limit: The rule named "default", in any form that `Rule` takes, like "100/minute".
        period: The duration that goes with a `limit` that is an int.
        algorithm: The algorithm of every rule that names none, including rules that are passed to
            `hit`. By default `limit`, `rules` and `per_view` use "sliding-window", and all other
            limits use "sliding-log".
        timezone: The time zone of calendar rules that name none. The default is "UTC".
        key: A function of the request that says who the client is, for rules with no key of their
            own. The default is the client's address.
        rules: One or several `Rule` objects, in any order.
        safelist: Addresses, CIDRs, "unix" (for a request with no address), path patterns, and
            functions of the request. Matching requests are never limited, counted or blocked.
        blocklist: Takes the same entries as `safelist`. Matching requests get 403.
        trusted_proxies: The peers that may name the client, or the number of proxies. The default
            is `PRIVATE_NETWORKS`, and the proxies of a hosting platform that is recognised. The
            word "cloudflare" stands for the default and Cloudflare's networks.
        forwarded_header: The one header in which trusted proxies name the client. The default is
            "X-Forwarded-For", or a recognised platform's own.
        ipv6_prefix: IPv6 clients are counted by this prefix. The default is 64.
        store: A store, or its URL. By default the workers of one server share their counts, and
            any other process counts in its own memory.
        namespace: Limiters with the same store and namespace share counters. It has up to 64 ASCII
            characters, and the default is "throttle".
        on_store_error: While the store is down, "allow" fails open, "deny" fails closed, and
            "local" counts in this process. By default a plain rate fails open, and a rule with a
            ban, `count_if`, slots or a calendar counts locally. Every rule does so if the store is
            full, or is the default store.
        headers: One or several of "ratelimit" (the default), "draft-10" and "x-ratelimit", or None.
            A function of the quotas that returns a mapping adds headers of your own.
        response: A function `(request, decision)` that returns a refusal's `Response`, or None for
            the default.
        on_decision: One or several functions that are given each decision of `decide` and `hit`.
            If one raises, that is logged and changes nothing.
        on_threshold: A function `(quota, percent)` that is called when a client reaches a share in
            a rule's `notify_at`: at most once for each client, period and plan, across all workers.
            If it raises, that is logged and changes nothing.
        clock: A function that gives the time in seconds, to the adapters and to calls from your
            code. The default is `time.time`.
        enabled: With False, everything passes and nothing is counted. The default is True.
        controls: With True, the limiter follows the blocks, allows and overrides in its store.
            `limiter.controls` adds them. The default is False.
        log_refusals: With True, refusals are written to the logger "throttle.refusals". The default
            is False.
        monitor: The names of one or several monitors, such as "prometheus", "opentelemetry" and
            "top" from the package throttle-monitor.
    """

    limit: Limit | None
    period: Duration | None
    algorithm: str | None
    timezone: str | tzinfo
    key: KeyFunction | None
    rules: Rule | Iterable[Rule] | None
    safelist: ListEntry | Iterable[ListEntry] | None
    blocklist: ListEntry | Iterable[ListEntry] | None
    trusted_proxies: int | str | Iterable[str | IpObject] | None
    forwarded_header: str | None
    ipv6_prefix: int
    store: str | Store | None
    namespace: str
    on_store_error: StoreErrorPolicy | None
    headers: HeaderStyle | HeaderFunction | Iterable[HeaderStyle | HeaderFunction] | None
    response: Responder | None
    on_decision: Observer | Iterable[Observer] | None
    on_threshold: OnThreshold | None
    clock: Callable[[], float]
    enabled: bool
    controls: bool
    log_refusals: bool
    monitor: str | Iterable[str] | None


_DEFAULTS: LimiterOptions = {
    "timezone": "UTC",
    "ipv6_prefix": 64,
    "namespace": "throttle",
    "headers": "ratelimit",
    "clock": read_system_clock,
    "enabled": True,
    "controls": False,
    "log_refusals": False,
}
"""Every other option's default is None."""


def with_defaults(given: LimiterOptions) -> LimiterOptions:
    options: dict[str, Any] = {name: _DEFAULTS.get(name) for name in LimiterOptions.__annotations__}
    no_unknown_options(given, options)
    for name, value in given.items():
        # A generator can be read only once, and `Limiter.options` must be able to make a copy.
        options[name] = list(value) if isinstance(value, Iterator) else value
    if isinstance(url := options["store"], str):
        options["store"] = SecretUrl(url)
    return cast(LimiterOptions, options)
