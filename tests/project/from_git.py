"""The manual's installs, outside the checkout. They are slow, so only .ci/run names this file."""

import re
import shutil
import sys
import tomllib

import pytest

from ..support.installs import PACKAGES, environment, list_needed, run, run_readme
from ..support.processes import ROOT, program

EXTRAS = ",".join(
    tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
)
USE_EVERY_EXTRA = f"""
import sys
from importlib.util import find_spec
from throttle_core import Limiter
from throttle_core.testing import StoreConformance
assert find_spec("rest_framework") and find_spec("ninja")
for name in {PACKAGES}:
    assert __import__("throttle_" + name).__file__.startswith(sys.prefix), name
for store in "redis://cache", "postgresql://db/shop", "sqlite:///limits.db":
    Limiter(limit="1/hour", store=store)
limiter = Limiter(limit="1/hour", monitor=["top", "prometheus", "opentelemetry"])
print(type(limiter.store).__name__, [bool(limiter.hit("default", "ann")) for _ in "12"])
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "packages", folder / "packages")
    for name in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=tests", "-c", "user.email=tests@example.com"]
    for command in ["init"], ["add", "."], ["commit", "--message", "All"]:
        run(*git, *command, cwd=folder)
    return folder


def check_every_extra(python, folder):
    assert run(python, "-I", "-c", USE_EVERY_EXTRA, cwd=folder) == "HostStore [True, False]\n"
    assert "replay" in run(python.with_name("throttle"), "--help", cwd=folder)


@pytest.mark.parametrize("source", [".[{extras}]", "throttle[{extras}] @ git+{url}"])
def test_pip_installs_every_extra_and_asks_the_index_for_none_of_ours(repository, tmp_path, source):
    python, log = environment(tmp_path, "pip"), tmp_path / "pip.log"
    wanted = source.format(extras=EXTRAS, url=repository.as_uri())
    run(python, "-m", "pip", "install", "--no-compile", "--log", log, wanted, cwd=repository)
    asked = set(re.findall(r"to search for versions of ([\w.-]+)", log.read_text()))
    assert ("pluggy" in asked, [name for name in asked if "throttle" in name]) == (True, [])
    check_every_extra(python, tmp_path)


def test_uv_installs_every_extra_from_a_clone(repository, tmp_path):
    python = environment(tmp_path, "--no-sources", f"{repository}[{EXTRAS}]")
    check_every_extra(python, tmp_path)


def test_uv_adds_every_extra_from_git(repository, tmp_path, monkeypatch):
    monkeypatch.delenv("UV_PROJECT_ENVIRONMENT", raising=False)
    run(program("uv"), "init", "--bare", "--name", "shop", "--python", sys.executable, cwd=tmp_path)
    wanted = f"throttle[{EXTRAS}] @ git+{repository.as_uri()}"
    run(program("uv"), "add", "--python", sys.executable, wanted, cwd=tmp_path)
    locked = tomllib.loads((tmp_path / "uv.lock").read_text())["package"]
    ours = [each["source"] for each in locked if each["name"].startswith("throttle")]
    assert [list(source) for source in ours] == [["git"]] * (len(PACKAGES) + 1)
    check_every_extra(tmp_path / ".venv/bin/python", tmp_path)


@pytest.mark.parametrize("name", PACKAGES)
def test_a_package_runs_its_readme_alone(repository, tmp_path, name):
    url = f"git+{repository.as_uri()}#subdirectory=packages/throttle-"
    run_readme(name, tmp_path, *(url + each for each in list_needed(name)))
