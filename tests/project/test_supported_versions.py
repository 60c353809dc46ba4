"""The manual's table of supported versions agrees with the packages' metadata and with CI."""

import re
import tomllib

import pytest

from ..support.processes import ROOT

INSTALLING, _, SUPPORTED = (ROOT / "docs/index.md").read_text().partition("## Supported versions")
ROWS = re.findall(r"^\| `(\S+)` \| `(\S+)` \| `(\S+)` \| (Yes|No) \|$", SUPPORTED, re.MULTILINE)
PROJECTS = {
    file.parent.name: tomllib.loads(file.read_text())["project"]
    for file in sorted(ROOT.glob("packages/*/pyproject.toml"))
}
# These are neither frameworks nor drivers, so users do not choose their versions.
NOT_IN_THE_TABLE = (
    "throttle-",
    "pluggy",
    "lmdb",
    "anyio",
    "click",
    "jinja2",
    "rich",
    "pytest",
    "hypothesis",
    "psycopg[",
)


def list_classified_versions(package, prefix):
    classifiers = PROJECTS[package]["classifiers"]
    return [each.removeprefix(prefix) for each in classifiers if each.startswith(prefix)]


@pytest.mark.parametrize("package", PROJECTS)
def test_a_package_is_listed_and_names_the_same_pythons(package):
    assert re.search(rf"^\|[^|]+\|[^|]* `{package}`", INSTALLING, re.MULTILINE)
    oldest, newest = map(int, re.search(r"Python 3\.(\d+) to 3\.(\d+)", SUPPORTED).groups())
    assert PROJECTS[package]["requires-python"] == f">=3.{oldest}"
    classified = list_classified_versions(package, "Programming Language :: Python :: ")
    assert classified == [f"3.{minor}" for minor in range(oldest, newest + 1)]


def test_the_table_of_extras_names_each_one():
    root = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    first_cells = "".join(re.findall(r"^\|[^|]+", INSTALLING, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(root["optional-dependencies"])


def test_the_table_has_each_requirement_as_its_package_declares_it():
    declared = set()
    for package, project in PROJECTS.items():
        declared |= {(package, need) for need in project["dependencies"]}
        for extra, needs in project.get("optional-dependencies", {}).items():
            declared |= {(f"{package}[{extra}]", need) for need in needs}
    expected = {(owner, need) for owner, need in declared if not need.startswith(NOT_IN_THE_TABLE)}
    assert {(package, library + versions) for package, library, versions, _ in ROWS} == expected


def test_djangos_classifiers_span_the_stated_range():
    classified = list_classified_versions("throttle-django", "Framework :: Django :: ")
    assert f"from {classified[0]} to {classified[-1]}." in SUPPORTED
    assert f"django>={classified[0]}" in PROJECTS["throttle-django"]["dependencies"]


@pytest.mark.parametrize(("library", "versions", "is_tested"), [row[1:] for row in ROWS])
def test_the_table_says_which_oldest_versions_ci_tests(library, versions, is_tested):
    oldest = re.escape(re.match(r">=([\d.]+)", versions)[1])
    pin = rf"--with '?{library}(\[\w+\])?=={oldest}(\.0)*[' ]"
    assert bool(re.search(pin, (ROOT / ".ci/run").read_text())) == (is_tested == "Yes")
