"""Clean environments outside the checkout."""

import os
import re
import shutil
import subprocess
import sys

from .processes import ROOT, program

PACKAGES = ["core", "wsgi", "asgi", "redis", "sqlite", "tools", "flask", "fastapi", "django"]
PACKAGES += ["starlette", "postgres", "outbound", "monitor", "host", "console"]


def list_needed(name):
    """A package, and those of ours that a pip command must name with it."""
    others = {"fastapi": ["starlette"], "console": ["monitor", "tools"]}.get(name, [])
    return [*dict.fromkeys(["core", "host", *others, name])]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def environment(folder, *requirements):
    run(program("uv"), "venv", "--python", sys.executable, "env", cwd=folder)
    python = folder / "env/bin/python"
    run(program("uv"), "pip", "install", "--python", python, *requirements, cwd=folder)
    return python


def run_readme(name, folder, *requirements):
    extras = {
        "starlette": ["httpx"],
        "fastapi": ["httpx"],
        "postgres": ["throttle-postgres[binary]"],
    }
    python = environment(folder, *requirements, *extras.get(name, []))
    readme = (ROOT / f"packages/throttle-{name}/README.md").read_text()
    ((language, example),) = re.findall(r"```(\w+)\n(.*?)```", readme, re.DOTALL)
    if language == "python":
        (folder / "example.py").write_text(example)
        run(python, "example.py", cwd=folder)
    else:
        shutil.copy(ROOT / "examples/access.log", folder)
        path = f"PATH={python.parent}:{os.defpath}"
        assert "1,231 requests" in run("env", path, "sh", "-c", example, cwd=folder)
