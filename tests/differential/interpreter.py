"""Plays a scenario against whichever copy of the packages this process imports.

As a program it reads pickled scenarios from standard input, and answers each with its trace.
Nothing that it imports may use a private name of the packages.
"""

import asyncio
import importlib
import logging
import pickle
import sys
import traceback
from contextlib import ExitStack
from pathlib import Path

from ..frameworks.apps import set_up_django
from .calls import Calls
from .exchanges import Exchanges
from .stage import EXPECTED_ERRORS, Stage
from .visits import Visits

PLAYERS = {"calls": Calls, "long logs": Calls, "visits": Visits}


def play(scenario, reached):
    """Return the trace to compare, and add to `reached` the outcomes that the scenario had."""
    with ExitStack() as stack:
        logging.disable()
        stack.callback(logging.disable, logging.NOTSET)
        stage = Stage(stack, stack.enter_context(asyncio.Runner()), reached)
        try:
            player = PLAYERS.get(scenario["kind"], Exchanges)(stage, scenario)
        except EXPECTED_ERRORS as error:
            stage.record_error(error)
        else:
            for number, step in enumerate(scenario["steps"]):
                stage.step = f"step {number} ({step['do']})"
                stage.wait(step["wait"])
                player.play(step)
                stage.record_state()
            stage.step = "end"
            player.read_decisions()
    return stage.trace


def imported_files():
    for name in "core", "host", "wsgi", "asgi", "flask", "fastapi", "django", "django.drf":
        importlib.import_module(f"throttle_{name}")
    modules = [module for name, module in sys.modules.items() if name.startswith("throttle_")]
    return [Path(module.__file__).resolve() for module in modules]


def serve(scenarios, answers):
    def answer(value):
        answers.write(pickle.dumps(value))
        answers.flush()

    set_up_django(":memory:")
    answer(imported_files())
    while scenarios.peek(1):
        scenario = pickle.load(scenarios)
        try:
            answer((play(scenario, set()), None))
        except Exception:
            answer((None, traceback.format_exc()))


if __name__ == "__main__":
    serve(sys.stdin.buffer, sys.stdout.buffer)
