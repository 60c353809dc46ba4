"""What an app's own code does for the current request, in whichever framework."""

from contextlib import contextmanager

from .building import limit_arguments, with_callbacks
from .stage import EXPECTED_ERRORS


class ViewError(Exception):
    """A view raises this to answer with 500."""


def name_after(view, function):
    """Counters are named after the function, so each view needs a name of its own."""
    function.__module__ = "shop"
    function.__name__ = function.__qualname__ = view["name"]
    return function


def build_limits(package, specs):
    return [package.limit(*rates, **options) for rates, options in map(limit_arguments, specs)]


def decorate(function, package, view, gate):
    """Put a view's limits on it from the top, with the gate among them and `exempt` below."""
    decorators = build_limits(package, view["limits"])
    if view["gate"] is not None and gate:
        decorators.insert(view["gate"], gate)
    if view["exempt"]:
        decorators.append(package.exempt)
    for decorator in reversed(decorators):
        function = decorator(function)
    return function


class Script:
    def __init__(self, player):
        self.player, self.stage = player, player.stage
        self.step = None
        self.surprises = []
        """Exceptions that no scenario should cause, and that a framework has made a 500 of."""

    def site_options(self, scenario):
        return {"limiter": self.player.limiter, "per_view": with_callbacks(scenario["per_view"])}

    def pause(self):
        self.stage.wait(self.step["pause"])

    def answers_early(self):
        """For the app's middleware."""
        self.pause()
        return self.step["middleware"] == "answers"

    def charges_early(self):
        """The rules that the app's middleware charges."""
        return self.player.jobs[:1] if self.step["middleware"] == "charges" else []

    def turns_away(self):
        """For a gate such as `login_required`: the status that it answers with, or None."""
        self.pause()
        return self.step["turned away"]

    def begin_view(self, decision):
        self.stage.record("view ran", True)
        self.stage.record_state()
        self.player.keep(self.step, self.player.limiter, decision)
        self.pause()

    def charges(self):
        """The rules, key and cost of each charge that the view makes."""
        if charge := self.step["charge"]:
            rules = self.player.rules(self.player.limiter, charge["rules"])
            yield rules, charge["key"], charge["cost"]

    @contextmanager
    def catching(self, refused):
        """Around a charge, whose refusal some views catch."""
        try:
            yield
        except refused as error:
            self.keep(error.decision)
            if not self.step["charge"]["caught"]:
                raise

    def keep(self, decision):
        self.player.keep(self.step, self.player.limiter, decision)

    def end_view(self, decision):
        """Settle, if the step says so, and return the status."""
        self.pause()
        if self.step["true cost"] is not None:
            cost = self.step["true cost"]
            self.stage.record("settle", self.player.limiter.settle(decision, cost))
        if self.step["status"] == 500:
            raise ViewError
        return self.step["status"]

    def run_view(self, decision, charge, refused=()):
        self.begin_view(decision)
        for rules, key, cost in self.charges():
            with self.catching(refused):
                self.keep(charge(rules, key, cost=cost))
        return self.end_view(decision)

    async def arun_view(self, decision, charge, refused=()):
        self.begin_view(decision)
        for rules, key, cost in self.charges():
            with self.catching(refused):
                self.keep(await charge(rules, key, cost=cost))
        return self.end_view(decision)

    def record_error(self, error):
        """For the app's handler of unhandled exceptions."""
        self.stage.record_error(error)
        if not isinstance(error, (ViewError, *EXPECTED_ERRORS)):
            self.surprises.append(error)

    def render_refusal(self, error):
        """The body that the app's own handler for 429 sends."""
        self.keep(error.decision)
        return f"wait {error.decision.retry_after}"
