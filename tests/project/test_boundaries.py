"""Who may import what, and the names that we have promised to keep."""

import ast
import importlib
import re
import sys
import tomllib

import pytest

from ..support.processes import ROOT

OF_A_FRAMEWORK = "Refused Throttle charge exempt get_decision get_limiter limit login_attempt peek"
EXPORTS = {
    "throttle_core": """
        PRIVATE_NETWORKS Action Batch Change ConfigError Control Decision FromKey Headers Limiter
        LimiterOptions MemoryStore Outcome Quota Reason Request RequestInfo Response Rule Store
        StoreError advance bearer everyone from_key header hookimpl make_limiter param wrap
    """,
    "throttle_core.serving": """
        OPTION_VARIABLES Keeper LimiterHolder Line Lines OwedReleases PerProcess Verdict Waiter
        apply_or_undo choose_timeout find_loop is_further_check list_verdicts list_view_rules
        read_signature require_loop
    """,
    "throttle_core.testing": "FakeClock StoreConformance disabled isolated",
    "throttle_core.views": """
        Asked Extension LimitOptions LoginAttempt LoginLimits PlacedLimit Rates Route Rules Site
        ViewLimit Visit decorate decorate_class describe_request find_site fold_name
        has_default_page has_own_message is_exempt limits_on mark_exempt preview status_of
    """,
    "throttle_flask": OF_A_FRAMEWORK,
    "throttle_starlette": OF_A_FRAMEWORK,
    "throttle_starlette.base": """
        Node SocketRefused StarletteSite build_node find_connection find_current_connection
        get_visit put_limit_on set_up wrap_endpoint
    """,
    "throttle_fastapi": OF_A_FRAMEWORK,
    "throttle_django": """
        LoginGuard Refused ThrottleMiddleware acharge alogin_attempt apeek charge exempt
        get_decision get_limiter limit login_attempt peek
    """,
    "throttle_django.drf": """
        AnonRateThrottle ScopedRateThrottle SimpleRateThrottle UserRateThrottle
    """,
    "throttle_host": "HostStore",
    "throttle_wsgi": "ThrottleMiddleware",
    "throttle_asgi": "ThrottleMiddleware",
    "throttle_postgres": "PostgresStore",
    "throttle_redis": "RedisStore",
    "throttle_sqlite": "SQLiteStore",
    "throttle_tools": """
        RuleDescription build_probe copy_limiter describe_rate describe_rules describe_store
        hide_password
    """,
    "throttle_outbound": "Pacer WaitTimeout",
    "throttle_outbound.httpx": "AsyncTransport Transport",
    "throttle_outbound.httpx2": "AsyncTransport Transport",
    "throttle_outbound.requests": "Adapter",
    "throttle_console": "ConsoleServer django_urls mount",
    "throttle_monitor": "Activity Row Totals activity top",
}
PACKAGES = [name for name in EXPORTS if "." not in name]
LIBRARIES = {
    "throttle_console": {"jinja2", "throttle_monitor", "throttle_tools"},
    "throttle_host": {"lmdb"},
    "throttle_core": {"pluggy"},
    "throttle_flask": {"flask"},
    "throttle_starlette": {"anyio", "starlette"},
    "throttle_fastapi": {"fastapi", "throttle_starlette"},
    "throttle_django": {"django"},
    "throttle_postgres": {"psycopg"},
    "throttle_redis": {"redis"},
    "throttle_tools": {"click", "rich", "throttle_host"},
}
ADAPTERS = [
    f"throttle_{name}" for name in ("wsgi", "asgi", "flask", "starlette", "fastapi", "django")
]
# What a framework brings with it, or an extra does.
BROUGHT = {
    "throttle_outbound": {"httpx", "httpx2", "requests", "urllib3"},
    "throttle_flask": {"werkzeug"},
    "throttle_fastapi": {"starlette"},
    "throttle_django": {"asgiref", "rest_framework"},
    "throttle_monitor": {"opentelemetry", "prometheus_client"},
    "throttle_tools": {"throttle_console", "throttle_monitor"},  # A command says to install each.
    "throttle_console": {"asgiref", "django", "flask", "starlette"},  # The app's own.
}
# What the core takes from the modules that could do I/O, start a thread or read a clock.
IO_MODULES = {
    "asyncio",
    "concurrent",
    "io",
    "os",
    "pathlib",
    "select",
    "socket",
    "sqlite3",
    "ssl",
    "subprocess",
    "threading",
    "time",
}
ALLOWED_IN_THE_CORE = {
    ("os", "environ"),
    ("os", "getpid"),
    ("threading", "Lock"),
    ("threading", None),
    ("time", "monotonic"),
    ("time", "time"),
}
ALLOWED_IN_THE_CORE |= {("socket", name) for name in ("AF_INET6", "inet_ntop", "inet_pton")}


def folder(package):
    return ROOT / "packages" / package.replace("_", "-")


def nodes(package):
    """Of every module, in folders too. `testing` has rules of its own."""
    for file in (folder(package) / "src" / package).rglob("*.py"):
        if file.parent.name != "testing":
            for node in ast.walk(ast.parse(file.read_text())):
                yield file.name, node


def imports(package):
    """Each (module, name), with None for a whole module."""
    for _, node in nodes(package):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from ((node.module, alias.name) for alias in node.names)


@pytest.mark.parametrize("name", EXPORTS)
def test_the_export_list(name, django_ready):
    module = importlib.import_module(name)
    assert module.__all__ == EXPORTS[name].split()
    assert all(hasattr(module, export) for export in module.__all__)


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_imports_what_it_declares_and_no_sibling_but_the_core(package):
    expected = LIBRARIES.get(package, set()) | ({"throttle_core"} - {package})
    imported = {module.partition(".")[0] for module, _ in imports(package)}
    project = tomllib.loads((folder(package) / "pyproject.toml").read_text())["project"]
    declared = {re.match(r"[\w-]+", need)[0].replace("-", "_") for need in project["dependencies"]}
    if package in ADAPTERS:  # They depend on the default store, which the core finds as a plugin.
        declared.remove("throttle_host")
    assert imported - sys.stdlib_module_names - BROUGHT.get(package, set()) == declared == expected


@pytest.mark.parametrize("package", PACKAGES[1:])
def test_a_package_uses_only_the_cores_public_names(package):
    used = {pair for pair in imports(package) if pair[0].startswith("throttle_core")}
    public = ["throttle_core", "throttle_core.serving", "throttle_core.views"]
    assert used <= {(module, name) for module in public for name in EXPORTS[module].split()}
    private = {
        node.attr
        for _, node in nodes("throttle_core")
        if isinstance(node, ast.Attribute) and node.attr[0] == "_"
    }
    reached = {
        (file, node.attr)
        for file, node in nodes(package)
        if isinstance(node, ast.Attribute)
        and node.attr in private
        and not node.attr.endswith("__")
        and ast.unparse(node.value).split(".")[0] not in ("self", "database", "_held", "entry")
    }
    assert reached == set()


def test_the_fastapi_package_uses_only_the_public_names_of_the_starlette_one():
    used = {pair for pair in imports("throttle_fastapi") if "throttle_starlette" in pair[0]}
    public = ["throttle_starlette", "throttle_starlette.base"]
    names = {(module, name) for module in public for name in EXPORTS[module].split()}
    assert used - names == {("throttle_starlette", None)}


FOLDERS = ["_base", "_counting", "_stores", "_http", "_rules", "_controls", "_checking"]
FOLDERS += [".", "serving", "views", "testing"]


def test_each_folder_of_the_core_imports_only_from_those_before_it():
    source = folder("throttle_core") / "src/throttle_core"
    edges = set()
    for file in source.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                target = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
                pair = file.parent, target if target.is_dir() else target.parent
                edges.add(tuple(FOLDERS.index(str(each.relative_to(source))) for each in pair))
    assert len(edges) > 30
    assert [(FOLDERS[a], FOLDERS[b]) for a, b in edges if b > a] == []


def test_the_core_does_no_io():
    risky = {pair for pair in imports("throttle_core") if pair[0].partition(".")[0] in IO_MODULES}
    assert risky == ALLOWED_IN_THE_CORE
    calls = {
        ast.unparse(node.func) for _, node in nodes("throttle_core") if isinstance(node, ast.Call)
    }
    assert not calls & {"open", "print", "time", "datetime.now"}
