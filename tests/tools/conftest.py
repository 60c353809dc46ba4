import io
import json
import sys
import textwrap
from dataclasses import dataclass

import pytest

from throttle_tools._cli import main


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def complaint(self):
        """The one line that a mistake must come to."""
        (line,) = self.err.splitlines()
        assert self.code != 0
        return line

    @property
    def rows(self):
        return [" ".join(line.split()) for line in self.out.splitlines()]


@pytest.fixture
def throttle(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["throttle", *arguments])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        return Result(main(), *capsys.readouterr())

    return run


@pytest.fixture
def app(throttle, tmp_path):
    """Writes the module `site_under_test`, and returns its name."""

    def write(source):
        imports = "from throttle_core import Limiter, Rule, everyone, header\n"
        (tmp_path / "site_under_test.py").write_text(imports + textwrap.dedent(source))
        return "site_under_test"

    yield write
    sys.modules.pop("site_under_test", None)
