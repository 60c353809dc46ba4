"""Plugins, found through real entry points."""

import subprocess
import sys
import textwrap

import fastapi
import flask
import pytest

import throttle_asgi
import throttle_wsgi
from throttle_core import ConfigError, Limiter, MemoryStore, wrap
from throttle_sqlite import SQLiteStore

OPENS_DEMO = """
    from throttle_core import MemoryStore, hookimpl

    @hookimpl
    def throttle_open_store(url):
        return MemoryStore() if url.startswith("demo://") else None
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(name, source):
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        (metadata := tmp_path / f"{name}-1.dist-info").mkdir()
        (metadata / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(f"[throttle]\n{name} = {name}\n")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setitem(sys.modules, name, None)  # So that it is forgotten afterwards.
        del sys.modules[name]

    return install


def store_at(url):
    return Limiter(limit="1/s", store=url).store


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("import a_missing_library", "is broken and was skipped: ModuleNotFoundError"),
        (OPENS_DEMO.replace("_store(", "_stor("), "has a misspelt hook"),
        (OPENS_DEMO.replace("(url)", "(uri)"), "is broken and was skipped: PluginValidationError"),
        (
            OPENS_DEMO.replace("return", "raise KeyError(url) #"),
            "is broken and was skipped: KeyError",
        ),
    ],
    ids=["import", "hook name", "argument name", "raises"],
)
def test_a_broken_plugin_is_named_and_spares_the_others(install, caplog, source, said):
    install("a_broken", source)
    install("b_sound", OPENS_DEMO)
    assert isinstance(store_at("DEMO://ann:hunter2@host"), MemoryStore)
    assert [f"'a_broken' (a_broken) {said}" in message for message in caplog.messages] == [True]
    assert "hunter2" not in caplog.text


def test_when_no_plugin_answers_the_broken_one_is_named_in_the_error(install):
    install("a_broken", "import a_missing_library")
    with pytest.raises(ConfigError, match=r"demo://.*a_broken.*a_missing_library"):
        store_at("demo://")


def test_two_plugins_that_claim_one_scheme_are_both_named(install):
    install("first", OPENS_DEMO)
    install("second", OPENS_DEMO)
    with pytest.raises(ConfigError, match=r"'first' \(first\) and 'second' \(second\) each take"):
        store_at("demo://")
    assert isinstance(store_at("sqlite:///unopened.db"), SQLiteStore)


def test_a_plugin_that_gives_half_a_store(install):
    install("half", OPENS_DEMO.replace("MemoryStore()", "{}"))
    with pytest.raises(ConfigError, match="the plugin for demo:// gave a dict, which lacks apply"):
        store_at("demo://")


def test_memory_loads_no_plugin_and_the_core_no_asyncio():
    code = (
        "import sys, throttle_core.testing as t, throttle_core as c; c.Limiter(store='memory://');"
        "t.FakeClock(); print(*{name.split('.')[0] for name in sys.modules})"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "throttle_core" in loaded
    assert not loaded & {"asyncio", "pytest", "hypothesis", "redis", "throttle_wsgi", "sqlite3"}


def test_wrap_picks_the_adapter():
    async def takes_anything(*arguments):
        pass

    limiter = Limiter(limit="1/s")
    assert isinstance(wrap(flask.Flask(__name__), limit="1/s"), throttle_wsgi.ThrottleMiddleware)
    for app in (fastapi.FastAPI(), takes_anything):
        assert isinstance(wrap(app, limiter), throttle_asgi.ThrottleMiddleware)
    with pytest.raises(ConfigError, match="brings the WSGI and ASGI adapters"):
        wrap("app:app", limiter)


def test_no_frameworks_plugin_breaks_on_another_kind_of_app():
    code = "from throttle_core.views import find_site; assert find_site(object()) is None"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stderr == ""
