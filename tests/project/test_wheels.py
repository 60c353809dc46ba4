"""Built wheels, installed in clean environments outside the checkout."""

import re
import shutil
import sys
import zipfile

import pytest

from ..support.installs import PACKAGES, environment, list_needed, run, run_readme
from ..support.processes import ROOT, program

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    example = shutil.copytree(ROOT / "examples/throttle-jsonfile", folder / "example")
    build = [program("uv"), "build", "--wheel", "--python", sys.executable, "--out-dir", folder]
    run(*build, "--all-packages", cwd=ROOT)
    run(*build, cwd=example)
    return {
        wheel.name.split("-")[0].removeprefix("throttle_"): wheel for wheel in folder.glob("*.whl")
    }


@pytest.mark.parametrize("name", PACKAGES)
def test_a_wheel_is_complete(wheels, name):
    source = ROOT / f"packages/throttle-{name}/src"
    files = [file for file in source.rglob("*.*") if file.is_file() and file.suffix != ".pyc"]
    with zipfile.ZipFile(wheels[name]) as wheel:
        packed = set(wheel.namelist())
    assert {str(file.relative_to(source)) for file in files} | {
        f"throttle_{name}/py.typed"
    } <= packed
    assert any(path.endswith("licenses/LICENSE") for path in packed)


ALONE = """
from importlib.metadata import distributions
from throttle_core import ConfigError, Limiter, wrap
print(*sorted(each.name for each in distributions()))
try:
    Limiter(limit="1/s", store="redis://cache")
except ConfigError as error:
    print(error)
"""
TWO_REQUESTS = {
    "wsgi": """
app = wrap(lambda environ, start: start("200 OK", []), limit="1/hour")
for _ in "12":
    app({"REQUEST_METHOD": "GET"}, lambda status, headers: print(status[:3]))
""",
    "asgi": """
import asyncio
async def inner(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
async def send(message):
    "status" in message and print(message["status"])
app = wrap(inner, limit="1/hour")
for _ in "12":
    asyncio.run(app({"type": "http", "path": "/"}, None, send))
""",
}


@pytest.mark.parametrize("adapter", TWO_REQUESTS)
def test_the_core_and_one_adapter_run_alone(wheels, tmp_path, adapter):
    python = environment(tmp_path, wheels["core"], wheels["host"], wheels[adapter])
    output = run(python, "-I", "-c", ALONE + TWO_REQUESTS[adapter], cwd=tmp_path)
    installed, error, *statuses = output.splitlines()
    assert set(installed.split()) == {
        "lmdb",
        "pluggy",
        "throttle-core",
        "throttle-host",
        f"throttle-{adapter}",
    }
    assert re.search("install.*redis", error)
    assert statuses == ["200", "429"]


@pytest.mark.parametrize("name", PACKAGES)
def test_a_package_runs_its_readme_alone(wheels, tmp_path, name):
    run_readme(name, tmp_path, *(wheels[each] for each in list_needed(name)))


def test_the_guides_store_opens_by_its_url_and_passes_the_suite(wheels, tmp_path):
    python = environment(tmp_path, f"{wheels['core']}[testing]", wheels["jsonfile"])
    shutil.copy(ROOT / "examples/throttle-jsonfile/tests/test_store.py", tmp_path)
    output = run(python, "-I", "-m", "pytest", "-q", "test_store.py", cwd=tmp_path)
    assert re.match(r"\d+ passed in", output.splitlines()[-1])
