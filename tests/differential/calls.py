"""Plays the steps that call a limiter or its controls. The other players add steps to these."""

from functools import partial

from throttle_core import Decision

from .building import build_limiter, build_request, build_rule


class Calls:
    """A step's `do` names its method. Its numbers choose among what exists by then."""

    def __init__(self, stage, scenario):
        self.stage = stage
        self.decisions, self.observed, self.controls = [], [], []
        store, second = stage.open_store(scenario["store"]), scenario["second"]
        self.limiter = self._open(scenario["limiter"], store, scenario["observer"])
        self.second_limiter = self._open(
            second["limiter"] or scenario["limiter"],
            store if second["shares store"] else stage.open_store(scenario["store"]),
            scenario["observer"],
        )
        self.jobs = [build_rule(spec) for spec in scenario["jobs"]]
        self.view_limit_names = []

    def _open(self, spec, store, observer):
        observers = {"reads": partial(self.stage.record, "observed"), "keeps": self.observed.append}
        return build_limiter(
            spec, store=store, clock=self.stage.clock, on_decision=observers.get(observer, [])
        )

    def play(self, step):
        getattr(self, step["do"])(step)

    def keep(self, step, limiter, decision):
        """Most decisions are not read until the end, since an app seldom reads them at once."""
        if decision is not None:
            self.decisions.append((limiter, decision))
            self.stage.record("allowed", bool(decision))
            if step["read"]:
                self.stage.record("decision", decision)

    def read_decisions(self):
        for number, (_, decision) in enumerate(self.decisions):
            self.stage.record(f"decision {number}", decision)
        for number, decision in enumerate(self.observed):
            self.stage.record(f"observed {number}", decision)

    def call(self, step, owner, name, *arguments, **keywords):
        result = self.stage.call(step["async"], owner, name, *arguments, **keywords)
        if isinstance(result, Decision):
            self.keep(step, owner, result)
        else:
            self.stage.record(name, result)
        return result

    def limiter_for(self, step):
        return self.second_limiter if step["by second"] else self.limiter

    def earlier(self, back):
        """A limiter and a decision that it made, counting from the latest."""
        if back is None or not self.decisions:
            return None, None
        return self.decisions[-1 - back % len(self.decisions)]

    def rule(self, limiter, number):
        names = [rule.name for rule in limiter.rules]
        of_views = self.view_limit_names if limiter is self.limiter else []
        known = [*self.jobs, *names, *of_views]
        return known[number % len(known)]

    def rules(self, limiter, spec):
        """One rule, or a list in which a pair stands for the `rule.on(key, cost)` of a job."""
        if not isinstance(spec, list):
            return None if spec is None else self.rule(limiter, spec)
        return [
            self.jobs[each[0]].on(*each[1:])
            if isinstance(each, tuple)
            else self.rule(limiter, each)
            for each in spec
        ]

    def key(self, step):
        return build_request(step["request"]) if step["key"] == "the request" else step["key"]

    def decide(self, step):
        limiter, request = self.limiter_for(step), build_request(step["request"])
        _, within = self.earlier(step["within"])
        decision = self.call(step, limiter, "decide", request, self.stage.clock(), within=within)
        if decision is not None and step["status"]:
            self.stage.wait(step["pause"])
            self.call(step, limiter, "finish", decision, step["status"])

    def hit(self, step):
        limiter, (_, within) = self.limiter_for(step), self.earlier(step["within"])
        key = None if within and step["key"] == "the request" else self.key(step)
        rules = self.rules(limiter, step["rules"])
        try:
            self.call(step, limiter, "hit", rules, key, cost=step["cost"], within=within)
        except TypeError as error:
            if key is not None:
                raise
            self.stage.record_error(error)  # The joined decision has no request to be the key.

    def peek(self, step):
        limiter = self.limiter_for(step)
        rules = self.rules(limiter, step["rules"])
        key = build_request(step["request"]) if rules is None else self.key(step)
        self.call(step, limiter, "peek", rules, key, cost=step["cost"])

    def on_a_decision(self, step, name, *arguments):
        limiter, decision = self.earlier(step["decision"])
        if decision is not None:
            self.call(step, limiter, name, decision, *arguments)

    def finish(self, step):
        self.on_a_decision(step, "finish", step["status"])

    def release(self, step):
        self.on_a_decision(step, "release")

    def renew(self, step):
        self.on_a_decision(step, "renew")

    def read(self, step):
        self.stage.record("decision", self.earlier(step["decision"])[1])

    def settle(self, step):
        limiter, decision = self.earlier(step["decision"])
        if decision is not None:
            rule = self.rules(limiter, step["rule"])
            if cost := step["cost"]:
                self.call(step, limiter, "settle", decision, cost, rule=rule)
            else:
                self.call(step, limiter, "refund", decision, rule=rule)

    def reset(self, step):
        limiter = self.limiter_for(step)
        self.call(step, limiter, "reset", self.rules(limiter, step["rules"]), self.key(step))

    def clear(self, step):
        self.call(step, self.limiter_for(step), "clear")

    def control(self, step):
        limiter, (name, arguments) = self.limiter_for(step), step["control"]
        if name == "override":
            arguments = {**arguments, "rule": self.rule(limiter, step["rule"])}
        if name == "remove":
            self.call(step, limiter.controls, name, self.controls.pop() if self.controls else "0")
        elif name == "list":
            self.call(step, limiter.controls, name)
        elif made := self.call(step, limiter.controls, name, **arguments, duration=step["for"]):
            self.controls.append(made.id)

    def outage(self, step):
        for store in self.stage.dict_stores:
            store.is_down = step["down"]

    def switch(self, step):
        self.limiter.enabled = step["enabled"]
