"""Templates for rules, limiters and views. "@name" stands for a callback.

Limits are small, so that a few requests use them up.
"""

from .templates import built, pick, some_of, sometimes

ALGORITHMS = ["sliding-window", "sliding-log", "token-bucket", "fixed-window", "calendar"]
RATES = ["2/minute", "3/minute", "4/hour", "2/minute; 4/day", "3/minute; 5/hour", "9/minute"]
COUNTING = [
    *({"limit": rate} for rate in RATES * 3),
    *({"limit": rate, "algorithm": name} for name in ALGORITHMS for rate in RATES[::2]),
    *({"limit": "300/minute", "cost": 130, "algorithm": name} for name in ALGORITHMS[::2]),
    *({"limit": "2/second; 4/minute", "algorithm": name} for name in ALGORITHMS[:3]),
    {"limit": 3, "period": 10, "algorithm": "fixed-window"},
    {"limit": "2/day", "timezone": "Asia/Kolkata"},
    {"limit": "2/minute", "burst": 4},
    *[{"limit": "2/minute", "max_delay": 45}] * 3,
    {"limit": "6/minute", "burst": 2, "max_delay": 25},
    *[{"limit": "2 at once; 2/minute", "max_delay": 70}] * 2,
    *[{"limit": "2 at once"}, {"limit": "2 at once", "lease": 30}] * 3,
    *[{"limit": "2 at once; 4/minute"}] * 2,
    *[{"limit": "@plan"}] * 3,
    {"limit": "@number", "period": 60, "algorithm": "sliding-window"},
]
KEYS = ["@user", "@header", "@address and path", "@method", "@bearer", "@everyone"]
RULE_OPTIONS = [
    *({"key": key} for key in ["@user", *KEYS]),
    *({"cost": cost} for cost in (0, 2, "@price", "@price")),
    *({"ban": ban} for ban in (30, 90, 600) * 3),
    *[{"count_if": "@failed"}] * 2,
    {"count_if": "@succeeded"},
    *[{"count_if": "@failed", "ban": 90}] * 2,
    {"when": "@is anonymous"},
    {"when": "@is not free"},
    {"methods": "POST"},
    {"methods": ["GET", "OPTIONS"]},
    *[{"dry_run": True}] * 3,
    *({"on_store_error": policy} for policy in ("allow", "deny", "local")),
]
PATHS = [
    *[{}] * 3,
    {"path": "/a"},
    {"path": ["/a", "/b"]},
    {"path": "/*"},
    {"path": "/u/{id:int}"},
    {"path": "/u/{id}", "key": "@param"},
]
LIMITER_OPTIONS = [
    *({"algorithm": name} for name in ALGORITHMS),
    *({"key": key} for key in KEYS[:3]),
    *({"safelist": entry} for entry in ("192.0.2.2", "/b", "@is bob", ["unix", "2001:db8::/48"])),
    *({"blocklist": entry} for entry in ("192.0.2.0/30", "/u/*", "@is eve", "2001:db8::2")),
    {"safelist": "@is bob", "blocklist": ["192.0.2.2", "/b"]},
    {"safelist": ["192.0.2.2", "/u/*"], "blocklist": "2001:db8::/32"},
    {"trusted_proxies": []},
    {"trusted_proxies": ["10.0.0.0/8", "198.51.100.7"]},
    {"forwarded_header": "Forwarded"},
    {"ipv6_prefix": 128},
    *({"headers": style} for style in (None, "x-ratelimit", "draft-10", ["draft-10", "ratelimit"])),
    *({"response": name} for name in ("@text", "@redirect", "@on the default", "@nothing")),
    {"namespace": "shop"},
    {"log_refusals": True},
    {"timezone": "America/New_York", "algorithm": "calendar"},
]
SHARED = {"limit": "3/minute", "name": "shared"}


def merged(parts):
    return {name: value for part in parts for name, value in part.items()}


def make_rule(counting, options, more):
    rule = merged([*options, counting, more])
    if rule.get("key") == "@everyone":
        rule.pop("ban", None)
    return rule


def rules(more=({},)):
    options = some_of(pick(*RULE_OPTIONS), [0, 0, 1, 1, 1, 2, 3])
    return built(make_rule, pick(*COUNTING), options, pick(*more))


def named(prefix, specs):
    return [{**spec, "name": f"{prefix}{number}"} for number, spec in enumerate(specs)]


def make_limiter(limit, options, policy, has_controls, site_rules):
    chosen = {"limit": limit, "on_store_error": policy, "controls": has_controls}
    # The first rule keeps its default name.
    return {
        "options": merged([*options, chosen]),
        "rules": [*site_rules[:1], *named("rule", site_rules[1:])],
    }


def limiters(limits, rule_counts):
    return built(
        make_limiter,
        pick(*limits),
        some_of(pick(*LIMITER_OPTIONS), [0, 1, 2, 3, 4]),
        pick("allow", "deny", "deny", "local"),
        pick(True, True, False),
        some_of(rules(PATHS), rule_counts),
    )


def jobs():
    """Two rules for `hit` and `charge`."""
    return built(named, "job", [rules(), rules()])


def view_limits(owner, counts, more=({},)):
    """Some are named after their owner, some share one name, and the rest have no name."""

    def limit(number):
        name = {"name": f"{owner}{number}"}
        own = rules([*more, *({**each, **name} for each in more)])
        return {"rule": pick(*[own] * 7, SHARED), "as": pick("rates", "rates", "rule")}

    return built(as_written, pick(*([limit(number) for number in range(n)] for n in counts)))


def as_written(limits):
    """Limits of one name have to be written alike."""
    return [{**each, "as": "rates"} if each["rule"] == SHARED else each for each in limits]


def view(name, path, more=({},)):
    """Each framework reads the keys that make sense in it."""
    return {
        "name": name,
        "path": path,
        "limits": view_limits(name, [0, 1, 1, 1, 2, 2, 3], more),
        "exempt": sometimes(6),
        "in group": sometimes(3),
        "gate": pick(None, None, 0, 0, 1),  # How many limits stand above it.
        "async": sometimes(2),
        "streams": sometimes(4),
        "dependencies": pick(0, 0, 1, 3),  # How many limits are dependencies, not decorators.
        "takes": pick(None, None, "dependency", "body"),
        "limits on": pick("method", "class", "function"),
        "throttles": pick([], [], ["Anon"], ["User"], ["Anon", "User"], ["Scoped", "User"]),
    }


def views():
    return [view("a", "/a"), view("b", "/b"), view("user", "/u/{id}", [{}, {"key": "@param"}])]
