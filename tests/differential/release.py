"""An earlier commit, installed from this repository's history and run in a process of its own."""

import os
import pickle
import subprocess
import sys

from ..support.installs import run
from ..support.processes import ROOT, program

COMMIT = "21b6198"


def install(folder):
    """Install the release's packages, without their dependencies. Return where they are."""
    archive, home = folder / "source.tar", folder / "installed"
    run("git", "archive", "--output", archive, COMMIT, "packages", cwd=ROOT)
    run("tar", "-xf", archive, cwd=folder)
    options = ["--no-deps", "--no-sources", "--python", sys.executable, "--target", home]
    run(program("uv"), "pip", "install", *options, *(folder / "packages").iterdir(), cwd=folder)
    return home


class Release:
    """The interpreter of scenarios, with the release ahead of the checkout on its path."""

    def __init__(self, folder):
        self.home = install(folder)

    def __enter__(self):
        self._process = subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.interpreter"],
            cwd=ROOT,
            env={**os.environ, "PYTHONPATH": str(self.home)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.files = pickle.load(self._process.stdout)
        return self

    def __exit__(self, *error):
        with self._process:
            self._process.kill()

    def start(self, scenario):
        """Return at once, so that the checkout can play the scenario at the same time."""
        pickle.dump(scenario, self._process.stdin)
        self._process.stdin.flush()

    def trace(self):
        """Wait for the trace of the scenario that was started last."""
        trace, failure = pickle.load(self._process.stdout)
        assert failure is None, f"the release could not play the scenario:\n{failure}"
        return trace
