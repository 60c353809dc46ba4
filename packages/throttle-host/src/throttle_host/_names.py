"""The name that tells a limiter from the others of its server.

Every worker must arrive at the same name, and so must the `throttle` command, which imports the
app. The order in which limiters are made is not enough, since one may be made by the first request
that needs it. Line numbers are left out, so that counts survive the reload of a file that changed.
"""

import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from hashlib import blake2b
from itertools import count
from os.path import realpath
from pathlib import PurePath
from types import FrameType
from typing import Any

from throttle_core import Limiter

_OURS = re.compile(r"(pluggy|throttle_(core|host|[aw]sgi|flask|starlette|fastapi|django))\b")
_SCRIPTS = ("__main__", "__mp_main__")
_DEEPEST_WRAPPING = 30

_numbers: defaultdict[object, Iterator[int]] = defaultdict(count)
_files: defaultdict[str, dict[str, int]] = defaultdict(dict)


def name_by_module() -> bytes | None:
    """For a limiter that is made while a module is imported, where the order never varies."""
    packages = []
    for frame in _list_callers():
        module = frame.f_globals
        packages.append(package := str(module.get("__name__")).partition(".")[0])
        if frame.f_code.co_name == "<module>":
            # A script is always on the stack, so it counts only if no server stands in between.
            if package in _SCRIPTS and set(packages) - {packages[0], package}:
                return None
            # One file may run twice, as the script and as the module that the script serves.
            return _number(_name_module(frame), id(module))
    return None


def name_by_maker(limiter: Limiter, app: object) -> bytes:
    """For any other: by the function that makes it, its app, and what it limits."""
    if isinstance(app, str):
        return _number(app)
    frame, options = next(_list_callers(), None), limiter.options
    maker = frame and (_name_module(frame), frame.f_code.co_qualname)
    rules = [(rule.name, rule.rates) for rule in limiter.rules]
    return _number([maker, _describe(app), options["namespace"], _qualify(options["key"]), rules])


def _list_callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        if not _OURS.match(str(frame.f_globals.get("__name__"))):
            yield frame
        frame = frame.f_back


def _name_module(frame: FrameType) -> str:
    """Not `__name__`, which depends on how the file was started, or its path, which a deploy moves.

    So two files of one name, such as two mounted apps' wsgi.py, are told apart by their order.
    """
    file = frame.f_code.co_filename
    name = f"{frame.f_globals.get('__package__') or ''} {PurePath(file).stem}"
    return f"{name} {_files[name].setdefault(realpath(file), len(_files[name]))}"


def _describe(app: Any) -> list[object]:
    """What the apps inside some middleware call themselves, or else their first view."""
    found: list[object] = []
    for _ in range(_DEEPEST_WRAPPING):
        app = getattr(app, "__self__", app)
        names = [getattr(app, each, None) for each in ("name", "title")]
        found += [_qualify(app), *(name for name in names if isinstance(name, str))]
        if isinstance(routes := getattr(app, "routes", None), list):
            views = [
                (getattr(each, "path", None), _qualify(getattr(each, "endpoint", None)))
                for each in routes
            ]
            return found + [view for view in views if not view[1].startswith("fastapi.")][:1]
        if (app := getattr(app, "app", None)) is None:
            break
    return found


def _qualify(thing: object) -> str:
    named: Any = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{getattr(named, '__module__', '')}.{named.__qualname__}"


def _number(origin: object, scope: int = 0) -> bytes:
    """Limiters that are alike in all else are told apart by their order."""
    number = next(_numbers[repr(origin), scope])
    return blake2b(ascii((origin, number)).encode(), digest_size=6).digest()
