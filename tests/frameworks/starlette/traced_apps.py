"""A program that prints what one tracer records of refusals, and of the framework's own.

A tracer patches the whole process, so each needs a process of its own. None of them may reach the
network: each reports to memory, and all that it would find out or fetch by itself is switched off.
"""

import asyncio
import json
import os
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module

records = []
"""The errors and exceptions that the tracer has recorded of the current request."""


def start_sentry():
    import sentry_sdk
    from sentry_sdk.transport import Transport

    class InMemory(Transport):
        def capture_envelope(self, envelope):
            records.extend("event" for item in envelope.items if item.type == "event")

    sentry_sdk.init("http://key@127.0.0.1/1", transport=InMemory, release="1", traces_sample_rate=1)


def start_ddtrace():
    class Agent(BaseHTTPRequestHandler):
        """It answers every method with 501, which is enough."""

    agent = HTTPServer(("127.0.0.1", 0), Agent)
    threading.Thread(target=agent.serve_forever, daemon=True).start()
    os.environ.update(
        DD_TRACE_AGENT_URL=f"http://127.0.0.1:{agent.server_port}",
        DD_DOGSTATSD_URL=f"udp://127.0.0.1:{agent.server_port}",
        DD_AGENTLESS_ENABLED="false",
        DD_CRASHTRACKING_ENABLED="false",
        DD_INSTRUMENTATION_TELEMETRY_ENABLED="false",
        DD_REMOTE_CONFIGURATION_ENABLED="false",
        DD_TRACE_STATS_COMPUTATION_ENABLED="false",
    )
    import ddtrace
    from ddtrace.trace import TraceFilter, tracer

    class InMemory(TraceFilter):
        def process_trace(self, trace):
            records.extend(f"error in {span.name}" for span in trace if span.error)

    ddtrace.patch(fastapi=True, starlette=True)
    tracer.configure(trace_processors=[InMemory()])


def start_newrelic(*ignored_statuses):
    os.environ.update(NEW_RELIC_DEVELOPER_MODE="true", NEW_RELIC_PACKAGE_REPORTING_ENABLED="false")
    from newrelic import agent
    from newrelic.api.application import Application
    from newrelic.common import system_info

    agent.global_settings().error_collector.ignore_status_codes.update(ignored_statuses)
    utilization = agent.global_settings().utilization
    for name in [name for name in vars(utilization) if name.startswith("detect_")]:
        setattr(utilization, name, False)
    system_info.getips = list  # No setting stops it from looking for the route to a public host.

    def keep(application, transaction):
        records.extend(f"error, expected={error.expected}" for error in transaction.errors)

    Application.record_transaction = keep
    agent.initialize()
    assert agent.register_application(timeout=60).active


def start_newrelic_ignoring_429():
    start_newrelic(429)


def start_opentelemetry_in_fastapi():
    """FastAPI traces itself once there is a provider."""
    from opentelemetry import trace
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

    class InMemory(SpanProcessor):
        def on_end(self, span):
            records.extend("event" for event in span.events if event.name == "exception")
            if not span.status.is_ok:
                records.append(f"error in {span.kind.name}")

    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(InMemory())


def start_opentelemetry_instrumentors():
    from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
    from opentelemetry.instrumentation.starlette import StarletteInstrumentor

    start_opentelemetry_in_fastapi()
    FastAPIInstrumentor().instrument()
    StarletteInstrumentor().instrument()


def build(framework, case, is_throttled):
    """An app that turns every request away, by a limit or else as the framework itself would."""
    import fastapi
    from starlette import applications
    from starlette.exceptions import HTTPException, WebSocketException
    from starlette.requests import Request
    from starlette.responses import Response
    from starlette.websockets import WebSocket

    from throttle_core import Rule

    ours = import_module(f"throttle_{framework}")
    app = fastapi.FastAPI() if framework == "fastapi" else applications.Starlette()
    too_costly = Rule("1/hour", cost=lambda request: 2, name="costly")
    limit = ours.limit(too_costly) if is_throttled else lambda view: view

    def refuse():
        if not is_throttled:
            raise HTTPException(403 if case == "blocked" else 429)

    async def view(request: Request):
        refuse()

    def on_a_thread(request: Request):
        refuse()

    async def crash(request: Request):
        raise ZeroDivisionError

    async def handshake(socket: WebSocket):
        refuse()

    async def message(socket: WebSocket):
        await socket.accept()
        if not is_throttled:
            raise WebSocketException(1008)
        await ours.charge(socket, too_costly)

    if framework == "fastapi":
        add_route, add_socket = app.add_api_route, app.add_api_websocket_route
    else:
        add_route, add_socket = app.add_route, app.router.add_websocket_route
    if case in ("handshake", "message"):
        add_socket("/", message if case == "message" else limit(handshake))
    elif case in ("site", "blocked"):
        add_route("/", view)
    else:
        limited = limit(on_a_thread if case == "thread" else view)
        add_route("/", crash if "crash" in case else limited)
    if case == "handler":
        kind = ours.Refused if is_throttled else HTTPException
        app.add_exception_handler(kind, lambda request, error: Response("Slow down", 429))
    if case == "status handler":
        app.add_exception_handler(429, lambda request, error: Response("Slow down", 429))
    if case == "crash with a handler":
        app.add_exception_handler(Exception, lambda request, error: Response("Busy", 429))
    if is_throttled:
        options = {"site": {"rules": too_costly}, "blocked": {"blocklist": "203.0.113.9"}}
        ours.Throttle(app, store="memory://", **options.get(case, {}))
    return app


async def call(app, case):
    """Return the status or close code that the client gets, and what the tracer has recorded."""
    is_socket = case in ("handshake", "message")
    scope = {
        "type": "websocket" if is_socket else "http",
        "asgi": {"version": "3.0"},
        "http_version": "1.1",
        "scheme": "ws" if is_socket else "http",
        "path": "/",
        "query_string": b"",
        "headers": [],
        "client": ("203.0.113.9", 4711),
        "server": ("127.0.0.1", 80),
        "extensions": {"websocket.http.response": {}},
    } | ({} if is_socket else {"method": "GET"})
    answers = []

    async def receive():
        return {"type": "websocket.connect" if is_socket else "http.request"}

    async def send(message):
        answers.extend(message[name] for name in ("status", "code") if name in message)

    records.clear()
    with suppress(ZeroDivisionError):
        await app(scope, receive, send)
    return {"answers": answers, "records": sorted(records)}


def forbid_the_network(event, arguments):
    if event in ("socket.connect", "socket.sendto") and arguments[1][0] != "127.0.0.1":
        print(f"The tracer tried to reach {arguments[1]}", file=sys.stderr, flush=True)
        os._exit(1)  # A tracer would swallow an exception.


if __name__ == "__main__":
    tracer, *cases = sys.argv[1:]
    sys.addaudithook(forbid_the_network)
    globals()[f"start_{tracer}"]()
    found = {
        f"{framework} {case}": [
            asyncio.run(call(build(framework, case, is_throttled), case))
            for is_throttled in (True, False)
        ]
        for framework in ("starlette", "fastapi")
        for case in cases
    }
    print(json.dumps(found))
