"""Runs a log through the real `decide` and `finish`, and keeps the score."""

import ipaddress
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from throttle_core import Decision, Limiter, RequestInfo

from ._formats import Entry, path_and_query
from ._peaks import Peaks
from ._sandbox import LoggedHeaders, Sandbox
from ._timeline import Timeline

_MOST_PERIODS = 4


@dataclass
class RuleScore:
    dry_run: bool
    requests: int = 0
    clients: set[str] = field(default_factory=set)
    refusals: Counter[str] = field(default_factory=Counter)
    """By client. For a dry run, what it would have refused."""


class Policy:
    def __init__(self, name: str, original: Limiter, headers: LoggedHeaders) -> None:
        self.name = name
        self.sandbox = Sandbox(original, headers)
        self.limiter = self.sandbox.limiter
        self.refusals: Counter[str] = Counter()
        self.rules = {rule.name: RuleScore(rule.dry_run) for rule in original.rules}
        self.blocked = 0
        self.safelisted = 0

    def score(self, decision: Decision, client: str) -> None:
        matched = {quota.rule for quota in decision.quotas}
        for name in matched:
            self.rules[name].requests += 1
            self.rules[name].clients.add(client)
        for name in decision.would_refuse:
            self.rules[name].refusals[client] += 1
        if not decision.allowed:
            self.refusals[client] += 1
            if decision.rule is None:
                self.blocked += 1
            else:
                self.rules[decision.rule].refusals[client] += 1
        elif not matched and decision.reason == "safelisted":
            self.safelisted += 1


class Replay:
    def __init__(self, limiters: Mapping[str, Limiter]) -> None:
        self.headers = LoggedHeaders()
        self.policies = [Policy(name, each, self.headers) for name, each in limiters.items()]
        self.requests: Counter[str] = Counter()
        self.timeline = Timeline(len(self.policies))
        self.first = self.last = 0.0
        periods = {
            period
            for each in limiters.values()
            for rule in each.rules
            for _, period in rule.rates or ()
        }
        self.peaks = [Peaks(period) for period in sorted(periods or [60.0])[:_MOST_PERIODS]]
        self._ipv6_prefix = self.policies[0].limiter.options["ipv6_prefix"]

    def run(self, entries: Iterable[tuple[float, Entry]]) -> None:
        for now, (_, peer, method, target, status, headers) in entries:
            if not self.requests:
                self.first = now
            self.last = now
            self.headers.source = headers
            path, query = path_and_query(target)
            request = RequestInfo(method, path, peer, self.headers, query, {})
            counts = self.timeline.counts_at(now)
            counts[0] += 1
            client = ""
            for column, policy in enumerate(self.policies, 1):
                decision = policy.limiter.decide(request, now)
                client = client or self._client(decision)
                policy.score(decision, client)
                if decision.allowed:
                    policy.limiter.finish(decision, status, now=now)
                else:
                    counts[column] += 1
            self.requests[client] += 1
            for peaks in self.peaks:
                peaks.count(client, round(now * 1000))

    def _client(self, decision: Decision) -> str:
        address = decision.request and decision.request.ip
        if not address:
            return "(no address)"
        return _network(address, self._ipv6_prefix) if ":" in address else address


@lru_cache(maxsize=4096)
def _network(address: str, prefix: int) -> str:
    try:
        return str(ipaddress.IPv6Network((address, prefix), strict=False))
    except ValueError:
        return address
