"""What a user's type checker makes of the public names."""

import re

from mypy import api

from ..support.processes import ROOT

PROGRAM = """
from fastapi import FastAPI
from flask import Flask
import throttle_asgi, throttle_wsgi
from throttle_core import Limiter, MemoryStore, Rule, Store, header
from throttle_redis import RedisStore
from throttle_sqlite import SQLiteStore

stores: list[Store] = [MemoryStore(), RedisStore("redis://"), SQLiteStore("a.db")]
limiter = Limiter(rules=[Rule("5/minute", key=header("A"), when=lambda r: r.ip == "a")])
throttle_wsgi.ThrottleMiddleware(Flask("a").wsgi_app, limit=100, period=60)
throttle_asgi.ThrottleMiddleware(FastAPI(), limiter)
FastAPI().add_middleware(throttle_asgi.ThrottleMiddleware, limiter=limiter)
throttle_wsgi.ThrottleMiddleware(Flask("a"), limt="5/minute")  # wrong
throttle_asgi.ThrottleMiddleware(FastAPI(), on_store_error="open")  # wrong
Rule("5/minute", method="POST")  # wrong
limiter.hit("default", 1.5)  # wrong
limiter.hit("default", 1).allowed = True  # wrong
"""


def test_right_calls_pass_and_wrong_ones_are_caught(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    report, _, _ = api.run([str(program), "--cache-dir", str(ROOT / ".mypy_cache")])
    wrong = [n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")]
    assert list(map(int, re.findall(r"program\.py:(\d+): error", report))) == wrong, report
