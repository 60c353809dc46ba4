"""A program that prints what one tracer records of refusals, and of Flask's own `abort`.

A tracer patches the whole process, so each gets its own. Each reports to memory, with its
telemetry, remote configuration and detection of clouds switched off.
"""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

seen = []
"""What the tracer has recorded of the current request."""


def start_sentry():
    import sentry_sdk
    from sentry_sdk.transport import Transport

    class Kept(Transport):
        def capture_envelope(self, envelope):
            if envelope.get_event():
                seen.append("error")

    sentry_sdk.init("http://key@127.0.0.1/1", transport=Kept, release="1", traces_sample_rate=1)


def start_ddtrace():
    collector = HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler)
    threading.Thread(target=collector.serve_forever, daemon=True).start()
    os.environ["DD_TRACE_AGENT_URL"] = f"http://127.0.0.1:{collector.server_port}"
    os.environ["DD_DOGSTATSD_URL"] = f"udp://127.0.0.1:{collector.server_port}"
    features = "AGENTLESS CRASHTRACKING INSTRUMENTATION_TELEMETRY REMOTE_CONFIGURATION"
    for feature in (*features.split(), "TRACE_STATS_COMPUTATION"):
        os.environ[f"DD_{feature}_ENABLED"] = "false"
    import ddtrace
    from ddtrace.trace import TraceFilter, tracer

    class Kept(TraceFilter):
        def process_trace(self, trace):
            # The root span is what counts towards a service's error rate.
            seen.append(f"status {trace[0].get_tag('http.status_code')}")
            seen.extend(["error"] * trace[0].error)

    ddtrace.patch(flask=True)
    tracer.configure(trace_processors=[Kept()])


def start_newrelic(*expected_statuses):
    os.environ["NEW_RELIC_DEVELOPER_MODE"] = "true"  # Its collector is then in this process.
    os.environ["NEW_RELIC_PACKAGE_REPORTING_ENABLED"] = "false"
    from newrelic import agent
    from newrelic.api.application import Application
    from newrelic.common import system_info

    agent.global_settings().error_collector.expected_status_codes.update(expected_statuses)
    utilization = agent.global_settings().utilization
    for name in [name for name in vars(utilization) if name.startswith("detect_")]:
        setattr(utilization, name, False)
    system_info.getips = list  # It finds its own address by connecting to a public one.
    Application.record_transaction = lambda _, transaction: seen.extend(
        "expected error" if error.expected else "error" for error in transaction.errors
    )
    agent.initialize()
    assert agent.register_application(timeout=60).active


def start_newrelic_expecting_429():
    start_newrelic(429)


def start_opentelemetry():
    from opentelemetry.instrumentation.flask import FlaskInstrumentor
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

    class Kept(SpanProcessor):
        def on_end(self, span):
            seen.append(f"status {span.attributes.get('http.status_code')}")
            seen.extend(event.name for event in span.events)
            seen.extend([] if span.status.is_ok else ["error"])

    (provider := TracerProvider()).add_span_processor(Kept())
    FlaskInstrumentor().instrument(tracer_provider=provider)


def ask(case, status, is_throttled):
    """Return the status of a request that is turned away, and what the tracer has recorded."""
    import flask

    from throttle_core import Rule
    from throttle_flask import Throttle, charge, limit

    app, rule = flask.Flask("shop"), Rule("1/hour", cost=lambda request: 2, name="costly")

    def view():
        if case == "crash":
            raise ZeroDivisionError
        return charge(rule) if is_throttled else flask.abort(status)

    app.get("/")(limit(rule)(view) if is_throttled and case == "view" else view)
    if case == "hook":
        app.before_request(view)
    if case == "handler":
        app.register_error_handler(429, lambda error: ("Slow down", 429))
    if is_throttled:
        options = {"site": {"rules": rule}, "blocked": {"blocklist": "127.0.0.1"}}
        Throttle(app, store="memory://", log_refusals=False, **options.get(case, {}))
    seen.clear()
    return app.test_client().get("/", buffered=True).status_code, sorted(seen)


def stay_on_loopback(event, arguments):
    if event in ("socket.connect", "socket.sendto") and arguments[1][0] != "127.0.0.1":
        print(f"The tracer was about to reach {arguments[1]}", file=sys.stderr, flush=True)
        os._exit(1)


if __name__ == "__main__":
    sys.addaudithook(stay_on_loopback)
    globals()[f"start_{sys.argv[1]}"]()
    cases = json.loads(sys.argv[2]).items()
    print(json.dumps({c: [ask(c, status, True), ask(c, status, False)] for c, status in cases}))
