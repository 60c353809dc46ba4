"""The manual's examples run, its quotations are true, and its links lead somewhere."""

import doctest
import inspect
import os
import re
import shlex
import subprocess
import sys
import tomllib

import httpx
import pytest

from throttle_core import Limiter, LimiterOptions, Rule

from ..support.processes import ROOT, served, wait_until

PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("packages/*/README.md")),
]
BLOCK = re.compile(r"(?:<!-- from (\S+) -->\n)?```(\w+)\n(.*?)```", re.DOTALL)


def pages_with(text):
    pages = [page for page in PAGES if text in page.read_text()]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pages_with("```python")
def test_python_examples(page, tmp_path):
    """Each page is one program, in a process of its own since Django is set up only once."""
    program = []
    for source, language, code in BLOCK.findall(page.read_text()):
        if source:  # The tests of that file run it.
            assert code in (ROOT / source).read_text()
        if language == "python" and not source:
            program.append(code)
    (tmp_path / "example.py").write_text("\n".join(program))
    done = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@pages_with("```console")
def test_console_examples(page):
    env = {**os.environ, "COLUMNS": "80", "PYTHONUTF8": "1"}
    for _, language, session in BLOCK.findall(page.read_text()):
        if language == "console":
            command, _, shown = session.removeprefix("$ ").partition("\n")
            output = subprocess.check_output(
                shlex.split(command), cwd=ROOT, env=env, encoding="utf-8"
            )
            output = re.sub(r" +$", "", output, flags=re.MULTILINE)
            assert doctest.OutputChecker().check_output(shown, output, doctest.ELLIPSIS), output


@pages_with("](")
def test_links(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def is_async_twin(name):
    return inspect.iscoroutinefunction(getattr(Limiter, name)) and hasattr(Limiter, name[1:])


def test_the_reference_names_every_option_and_call():
    reference = (ROOT / "docs/reference.md").read_text()
    calls = [name for name in dir(Limiter) if name[0] != "_" and not is_async_twin(name)]
    names = [
        *LimiterOptions.__annotations__,
        *list(inspect.signature(Rule).parameters)[:-1],
        *calls,
    ]
    assert [name for name in names if not re.search(f"`{name}[`(]", reference)] == []


def test_the_tour_names_real_files():
    named = set(re.findall(r"`([\w/]+\.(?:py|lua))`", (ROOT / "docs/architecture.md").read_text()))
    assert len(named) > 20
    files = [*ROOT.glob("packages/*/src/**/*"), *ROOT.glob("tests/**/*")]
    assert [name for name in named if not any(file.match(name) for file in files)] == []


def test_the_site_and_the_readme_list_every_page_in_one_order():
    nav = tomllib.loads((ROOT / "zensical.toml").read_text())["project"]["nav"]
    in_the_site = re.findall(r"[\w-]+\.md", str(nav))
    in_the_readme = re.findall(r"docs/([\w-]+\.md)", PAGES[0].read_text().partition("## Manual")[2])
    assert in_the_site == in_the_readme
    assert sorted(in_the_site) == sorted(page.name for page in ROOT.glob("docs/*.md"))


def test_the_tutorial_builds_an_app_that_passes_its_tests(tmp_path):
    """The files are put together from the page, as a reader would do it."""
    for source, language, code in BLOCK.findall((ROOT / "docs/tutorial.md").read_text()):
        if language == "python":
            with (tmp_path / os.path.basename(source)).open("a") as file:
                file.write(code)
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert "3 passed" in run(sys.executable, "-m", "pytest")

    with served("gunicorn", "app:app", "--workers", "4", cwd=tmp_path) as (url, _):

        def guess():
            form = {"email": "ada@example.com", "password": "guess"}
            return httpx.post(f"{url}/login", data=form, trust_env=False, timeout=30).status_code

        assert [guess() for _ in range(6)] == [401] * 5 + [429]
        # Another test may be serving an app.py of its own.
        pair = "login:pair", "ada@example.com", "127.0.0.1"
        run("throttle", "reset", "app:app", *pair, "--server", url)
        wait_until(lambda: guess() == 401, "the workers' cached refusals to end")
