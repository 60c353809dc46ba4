"""Built wheels, installed in clean environments outside the checkout."""

import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from ..support.processes import ROOT, program


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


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


def environment(folder, *requirements):
    run(program("uv"), "venv", "--python", sys.executable, "env", cwd=folder)
    python = folder / "env/bin/python"
    run(program("uv"), "pip", "install", "--python", python, *requirements, cwd=folder)
    return python


FRAMEWORKS = ["flask", "fastapi", "django"]


@pytest.mark.parametrize("name", ["core", "wsgi", "asgi", "redis", "sqlite", "tools", *FRAMEWORKS])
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
    python = environment(tmp_path, wheels["core"], wheels[adapter])
    output = run(python, "-I", "-c", ALONE + TWO_REQUESTS[adapter], cwd=tmp_path)
    installed, error, *statuses = output.splitlines()
    assert set(installed.split()) == {"pluggy", "throttle-core", f"throttle-{adapter}"}
    assert (error.endswith("install throttle-redis"), statuses) == (True, ["200", "429"])


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_framework_package_runs_its_readme_alone(wheels, tmp_path, name):
    test_client = ["httpx"] * (name == "fastapi")
    python = environment(tmp_path, wheels["core"], wheels[name], *test_client)
    readme = (ROOT / f"packages/throttle-{name}/README.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    assert "429" in example
    (tmp_path / "example.py").write_text(example)
    run(python, "example.py", cwd=tmp_path)


def test_the_guides_store_opens_by_its_url_and_passes_the_suite(wheels, tmp_path):
    python = environment(tmp_path, f"{wheels['core']}[testing]", wheels["jsonfile"])
    shutil.copy(ROOT / "examples/throttle-jsonfile/tests/test_store.py", tmp_path)
    output = run(python, "-I", "-m", "pytest", "-q", "test_store.py", cwd=tmp_path)
    assert re.match(r"\d+ passed in", output.splitlines()[-1])
