"""What a scenario runs on (a clock, stores and an event loop), and the trace that it leaves."""

from throttle_core import ConfigError, Control, Decision, MemoryStore, StoreError
from throttle_core.testing import FakeClock

from .stores import DictStore

EXPECTED_ERRORS = ConfigError, StoreError
"""These go in the trace by type. Any other fails the test, even if both sides raise it."""

FIGURES = "allowed degraded rule limit remaining reset retry_after retry_at delay lease"


def attributes(value, names):
    return {name: getattr(value, name) for name in names.split()}


def plain(value):
    """The public attributes of a result, as built-in types."""
    if isinstance(value, Decision):
        return plain_decision(value)
    if isinstance(value, Control):
        return attributes(value, "id kind expires address key rule limit target")
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return value


def plain_decision(decision):
    request, response = decision.request, decision.response
    quota_fields = "rule key limit period remaining reset"
    return {
        **attributes(decision, FIGURES),
        "truth": bool(decision),
        "reason": decision.reason.value,
        "quotas": [attributes(quota, quota_fields) for quota in decision.quotas],
        "would_refuse": plain(decision.would_refuse),
        "controls": plain(decision.controls),
        "headers": plain(decision.headers),
        "response": response and [response.status, response.body, plain(response.headers)],
        "request": request and attributes(request, "method path query address ip"),
        "params": request and dict(request.params),
    }


class Stage:
    def __init__(self, stack, runner, reached):
        self.stack, self.runner = stack, runner
        self.clock = FakeClock(1_800_000_000.0)
        self.step = "set-up"
        self.trace, self.reached = [], reached
        self.dict_stores = []

    def open_store(self, kind):
        if kind == "memory":
            return MemoryStore()
        self.dict_stores.append(DictStore())
        return self.dict_stores[-1]

    def wait(self, seconds):
        # A clock that goes back would show when the memory store sweeps, which is not promised.
        if seconds > 0 or self.dict_stores:
            self.clock.advance(seconds)

    async def asleep(self, seconds):
        self.wait(seconds)

    def call(self, is_async, owner, name, *arguments, **keywords):
        """Call a method or its async version. If it raises, record that and return None."""
        try:
            if is_async:
                return self.run(getattr(owner, "a" + name)(*arguments, **keywords))
            return getattr(owner, name)(*arguments, **keywords)
        except EXPECTED_ERRORS as error:
            self.record_error(error)
            return None

    def run(self, coroutine):
        return self.runner.get_loop().run_until_complete(coroutine)

    def record(self, label, result):
        value = plain(result)
        self.trace.append((self.step, label, value))
        if isinstance(result, Decision):
            outcomes = {
                f"reason {value['reason']}": True,
                "delay": value["delay"],
                "dry run": value["would_refuse"],
                "degraded": value["degraded"],
                "control": value["controls"],
            }
            self.reached.update(name for name, happened in outcomes.items() if happened)
        elif result is True:
            self.reached.add(label)

    def record_error(self, error):
        self.record("raised", type(error).__name__)

    def record_state(self):
        self.record("time", round(self.clock() * 1000))
        for store in self.dict_stores:
            self.record("stored", dict(store.rows))
