"""Runs a log through the real `decide` and `finish`, and keeps the score."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from throttle_core import Decision, Limiter, RequestInfo

from ._peaks import Peaks
from ._reading.fields import Entry, path_and_query
from ._sandbox import LoggedHeaders, Sandbox

_MOST_PERIODS = 4
_MOST_STEPS = 24
# Each width is a multiple of the one before, so that steps can be merged exactly.
_WIDTHS = [1, 5, 10, 30, 60, 300, 600, 1800, 3600, 10800, 21600, 43200] + [
    86400 * 2**doublings for doublings in range(18)
]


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
        self.waits: Counter[float] = Counter()
        """How many requests a `max_delay` queued for so many seconds."""
        self.untried = {r.name for r in original.rules for _, time in r.rates or () if not time}
        """The rules that limit requests at once. A log does not tell which overlapped."""
        self.needs_status = any(rule.count_if for rule in original.rules)
        self._may_do_more = bool(self.untried) or any(
            rule.dry_run or rule.max_delay or not rule.rates for rule in original.rules
        )

    def score(self, decision: Decision, client: str, now: float) -> None:
        reason = decision.reason
        if reason == "safelisted":
            self.safelisted += 1
        elif reason == "blocked":
            self.blocked += 1
            self.refusals[client] += 1
        elif reason != "unlimited":
            # Working out the quotas is slow, and with one rule it is known which matched.
            matched = self.rules if len(self.rules) == 1 else {q.rule for q in decision.quotas}
            for name in matched:
                self.rules[name].requests += 1
                self.rules[name].clients.add(client)
            if self._may_do_more:
                self._score_the_rest(decision, client, now)
            if reason != "ok":
                self.refusals[client] += 1
                blamed = name if len(self.rules) == 1 else decision.rule
                self.rules[blamed or ""].refusals[client] += 1

    def _score_the_rest(self, decision: Decision, client: str, now: float) -> None:
        for name in decision.would_refuse:
            self.rules[name].refusals[client] += 1
        if delay := decision.delay:
            self.waits[round(delay, 3 if delay < 10 else 0)] += 1
        if decision.lease:
            self.untried.update(quota.rule for quota in decision.quotas if not quota.period)
            self.limiter.release(decision, now=now)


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
            if period
        }
        self.peaks = [Peaks(period) for period in sorted(periods or [60.0])[:_MOST_PERIODS]]
        self._names: dict[str | None, str] = {}

    def run(self, entries: Iterable[Entry]) -> None:
        """The entries must be in order of time."""
        logged, columns = self.headers, list(enumerate(self.policies, 1))
        for now, peer, method, target, status, headers in entries:
            if now != self.last or not self.requests:
                self.first, self.last = self.first if self.requests else now, now
                counts = self.timeline.counts_at(now)
            counts[0] += 1
            logged.source, logged.was_read = headers, False
            path, query = path_and_query(target)
            request = RequestInfo(method, path, peer, logged, query, {})
            client = ""
            for column, policy in columns:
                decision = policy.limiter.decide(request, now)
                client = client or self._client(decision, peer)
                policy.score(decision, client, now)
                if not decision.allowed:
                    counts[column] += 1
                elif policy.needs_status:
                    policy.limiter.finish(decision, status, now=now)
            self.requests[client] += 1
            for peaks in self.peaks:
                peaks.count(client, now)

    def _client(self, decision: Decision, peer: str | None) -> str:
        if self.headers.was_read:
            return self._name(decision)
        # With no header read, the peer alone says who the client is.
        if peer not in self._names:
            self._names[peer] = self._name(decision)
        return self._names[peer]

    def _name(self, decision: Decision) -> str:
        request = decision.request
        return request.address if request and request.ip else "(no address)"


class Timeline:
    """Requests over time, in few enough steps to chart however long the log is."""

    def __init__(self, policies: int) -> None:
        self._columns = 1 + policies
        self._widths = iter(_WIDTHS)
        self.width = next(self._widths)
        self._steps: dict[int, list[int]] = {}

    def counts_at(self, time: float) -> list[int]:
        """The requests, then each policy's refusals, for the caller to add to. Time only grows."""
        step = int(time // self.width)
        if step not in self._steps:
            if step - next(iter(self._steps), step) >= _MOST_STEPS:
                self._widen()
                return self.counts_at(time)
            self._steps[step] = [0] * self._columns
        return self._steps[step]

    def rows(self) -> list[tuple[int, list[int]]]:
        """Each step's start and counts, quiet steps too."""
        steps = range(min(self._steps), max(self._steps) + 1)
        return [(step * self.width, self._steps.get(step, [0] * self._columns)) for step in steps]

    def _widen(self) -> None:
        narrow, steps = self.width, self._steps
        self.width, self._steps = next(self._widths), {}
        for step, counts in steps.items():
            merged = self._steps.setdefault(step * narrow // self.width, [0] * self._columns)
            merged[:] = map(sum, zip(merged, counts, strict=True))
