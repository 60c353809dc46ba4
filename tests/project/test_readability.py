"""What keeps the source readable: a docstring on all that is public, and no import cycle."""

import ast
import importlib
import inspect
from functools import cached_property
from graphlib import TopologicalSorter

import pytest

from .test_boundaries import EXPORTS, PACKAGES, folder


def find_undocumented(name, value):
    """Also the methods and properties that a class has from the project's other classes."""
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        return
    # A dataclass without a docstring is given its signature as one.
    if not value.__doc__ or value.__doc__.startswith(f"{value.__name__}("):
        yield name
    ours = [each for each in getattr(value, "__mro__", ()) if "throttle" in each.__module__]
    for attribute in {each for base in ours for each in vars(base) if each[0] != "_"}:
        member = inspect.getattr_static(value, attribute)
        is_code = isinstance(member, property | cached_property) or inspect.isroutine(member)
        if is_code and not attribute.startswith("test_"):
            overridden = [vars(base)[attribute] for base in ours if attribute in vars(base)]
            if not any(each.__doc__ for each in overridden):
                yield f"{name}.{attribute}"


@pytest.mark.parametrize("name", EXPORTS)
def test_every_public_name_has_a_docstring(name, django_ready):
    module = importlib.import_module(name)
    missing = [each for n in module.__all__ for each in find_undocumented(n, getattr(module, n))]
    assert sorted(missing) == []


def read_imports(package):
    """From each module to those that it imports: at the top, in a function, or only for types."""
    source = folder(package) / "src"
    files = {
        ".".join(file.relative_to(source).with_suffix("").parts).removesuffix(".__init__"): file
        for file in source.rglob("*.py")
    }
    graph = {module: set() for module in files}
    for module, file in files.items():
        parent = module if file.name == "__init__.py" else module.rpartition(".")[0]
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                graph[module].update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), parent)
                named = [f"{base}.{alias.name}" for alias in node.names]
                graph[module].update(each if each in files else base for each in named)
    return graph


def test_no_import_cycles():
    graph = {module: its for each in PACKAGES for module, its in read_imports(each).items()}
    assert "throttle_core._engine" in graph["throttle_core._limiter"]
    TopologicalSorter(graph).prepare()  # It raises CycleError, which names the cycle.
