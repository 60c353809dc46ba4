"""Where a request's work goes: the bytecodes that each of our modules runs for one."""

import sys
from collections import Counter
from types import FrameType
from typing import Any

from . import candidates as apps
from .calling import addresses, call_wsgi
from .tables import print_table


def run() -> None:
    named = {
        "throttle": apps.throttle_flask(),
        "throttled-py": apps.with_throttled_py(),
        "Flask-Limiter": apps.with_flask_limiter(),
    }
    bare = _bytecodes(apps.bare_flask(), counted=False)
    added = {name: _bytecodes(app, counted=True) for name, app in named.items()}
    ours = ", ".join(
        f"`{module}` {count}"
        for module, count in (added["throttle"] - bare).most_common()
        if count > 9
    )
    rows = [[name, f"{counts.total() - bare.total():,}"] for name, counts in added.items()]
    rows[0].append(ours)
    print_table(["WSGI, memory", "Bytecodes added", "By module"], rows)


def _bytecodes(app: Any, *, counted: bool) -> Counter[str]:
    counts: Counter[str] = Counter()

    def trace(frame: FrameType, event: str, argument: object) -> Any:
        frame.f_trace_opcodes = True
        if event == "opcode" and not frame.f_globals["__name__"].startswith(__package__):
            counts[frame.f_globals["__name__"].rpartition(".")[2]] += 1
        return trace

    call_wsgi(app, addresses(1) * 10, counted=counted)
    sys.settrace(trace)
    call_wsgi(app, addresses(1), counted=counted)
    sys.settrace(None)
    return counts
