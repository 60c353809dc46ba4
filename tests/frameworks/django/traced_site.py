"""A site under one real tracer. It prints what the tracer recorded of each view's second request.

Run it as `python -m tests.frameworks.django.traced_site TRACER wsgi|asgi`. No tracer sends
anything: each keeps its records in this process.
"""

import asyncio
import json
import os
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import django
import httpx
from django.conf import settings

errors = []
urlpatterns = []


def start_sentry():
    import sentry_sdk
    from sentry_sdk.integrations.django import DjangoIntegration

    class InMemory(sentry_sdk.transport.Transport):
        def capture_envelope(self, envelope):
            if envelope.get_event():
                errors.append("event")

    sentry_sdk.init(
        "http://key@127.0.0.1/1",
        transport=InMemory,
        integrations=[DjangoIntegration(middleware_spans=True)],
        auto_enabling_integrations=False,
        auto_session_tracking=False,
        send_client_reports=False,
        spotlight=False,
        traces_sample_rate=1,
    )


def start_ddtrace():
    agent = HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler)
    threading.Thread(target=agent.serve_forever, daemon=True).start()
    os.environ["DD_TRACE_AGENT_URL"] = f"http://127.0.0.1:{agent.server_port}"
    for feature in (
        "INSTRUMENTATION_TELEMETRY",
        "REMOTE_CONFIGURATION",
        "CRASHTRACKING",
        "RUNTIME_METRICS",
        "TRACE_HEALTH_METRICS",
        "TRACE_STATS_COMPUTATION",
    ):
        os.environ[f"DD_{feature}_ENABLED"] = "false"
    import ddtrace
    from ddtrace.trace import TraceFilter, tracer

    class InMemory(TraceFilter):
        def process_trace(self, trace):
            errors.extend("span" if span.parent_id else "request" for span in trace if span.error)

    tracer.configure(trace_processors=[InMemory()])
    ddtrace.patch(django=True)


def start_newrelic():
    import newrelic.agent
    from newrelic.core.config import global_settings

    options = global_settings()
    options.developer_mode = options.enabled = True  # Its collector is then a fake in the process.
    options.package_reporting.enabled = False
    for name in vars(options.utilization):
        if name.startswith("detect_"):
            setattr(options.utilization, name, False)
    with tempfile.NamedTemporaryFile("w") as file:
        print("[newrelic]\napp_name = shop\ndeveloper_mode = true", file=file, flush=True)
        newrelic.agent.initialize(file.name)

    def record(wrapped, instance, args, kwargs):
        errors.extend("error" for _ in args[0].errors)
        return wrapped(*args, **kwargs)

    stats = "newrelic.core.stats_engine"
    newrelic.agent.wrap_function_wrapper(stats, "StatsEngine.record_transaction", record)
    assert newrelic.agent.register_application(timeout=60).active


def start_opentelemetry():
    from opentelemetry.instrumentation.django import DjangoInstrumentor
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

    class InMemory(SpanProcessor):
        def on_end(self, span):
            if span.events or not span.status.is_ok:
                errors.append("span")

    (provider := TracerProvider()).add_span_processor(InMemory())
    DjangoInstrumentor().instrument(tracer_provider=provider)


def add_views():
    from django.core.exceptions import PermissionDenied
    from django.http import HttpResponse
    from django.urls import path
    from django.utils.decorators import method_decorator
    from django.views import View
    from django.views.decorators.http import require_GET
    from ninja import NinjaAPI
    from ninja.decorators import decorate_view
    from ninja.throttling import AnonRateThrottle
    from rest_framework import throttling
    from rest_framework.decorators import api_view, throttle_classes

    from throttle_core import Rule
    from throttle_django import charge, drf, exempt, limit

    def once(name):
        return limit("1/hour", name=name)

    def hello():
        return lambda request: HttpResponse()

    def charging(name):
        return lambda request: charge(request, Rule("1/hour", name=name)) and HttpResponse()

    def throttled(base):
        return throttle_classes([type("Once", (base,), {"rate": "1/hour"})])(hello())

    async def coroutine(request):
        return HttpResponse()

    def forbidden(request):
        raise PermissionDenied

    class Method(View):
        @once("method")
        def get(self, request):
            return HttpResponse()

    @method_decorator(once("dispatch"), name="dispatch")
    class Dispatch(View):
        async def get(self, request):
            return HttpResponse()

    api = NinjaAPI()
    api.get("own", throttle=AnonRateThrottle("1/h"))(exempt(hello()))
    api.get("site")(hello())
    api.get("limit")(once("ninja")(hello()))
    api.get("async")(once("ninja-async")(coroutine))
    api.get("early")(decorate_view(once("ninja-early"))(hello()))
    api.get("charge")(exempt(charging("ninja-charge")))
    views = {
        "crash": exempt(lambda request: 1 / 0),
        "forbidden": exempt(forbidden),
        "django/own": exempt(lambda request: HttpResponse(status=429)),
        "django/site": hello(),
        "django/limit": once("django")(hello()),
        "django/decorated": require_GET(once("decorated")(hello())),
        "django/async": once("async")(coroutine),
        "django/method": Method.as_view(),
        "django/dispatch": Dispatch.as_view(),
        "django/charge": exempt(charging("charge")),
        "drf/own": api_view()(exempt(throttled(throttling.UserRateThrottle))),
        "drf/site": api_view()(hello()),
        "drf/class": api_view()(exempt(throttled(drf.AnonRateThrottle))),
        "drf/above": once("above")(api_view()(hello())),
        "drf/below": api_view()(once("below")(hello())),
        "drf/charge": api_view()(exempt(charging("drf-charge"))),
        "free": api_view()(exempt(hello())),
        "ninja/": api.urls,
    }
    urlpatterns.extend(path(url, view) for url, view in views.items())
    operations = ["own", "site", "limit", "async", "early", "charge"]
    return [*list(views)[:-1], *(f"ninja/{name}" for name in operations)]


def connect(interface):
    """Return a function that gets a path from Django's real handler."""
    from django.core.asgi import get_asgi_application
    from django.core.wsgi import get_wsgi_application

    if interface == "wsgi":
        return httpx.Client(transport=httpx.WSGITransport(get_wsgi_application())).get
    client = httpx.AsyncClient(transport=httpx.ASGITransport(get_asgi_application()))
    return lambda url: asyncio.run(client.get(url))


def main(tracer, interface):
    settings.configure(
        SECRET_KEY="only for tests",
        ALLOWED_HOSTS=["testserver"],
        ROOT_URLCONF=__name__,
        INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "rest_framework"],
        MIDDLEWARE=["throttle_django.ThrottleMiddleware"],
        THROTTLE={"per_view": "1/hour", "store": "memory://"},
    )
    globals()[f"start_{tracer}"]()
    django.setup()
    urls, get, records = add_views(), connect(interface), {}
    for url in urls:
        first = get(f"http://testserver/{url}").status_code
        errors.clear()
        second = get(f"http://testserver/{url}").status_code
        records[url] = {"statuses": [first, second], "errors": sorted(set(errors))}
    print(json.dumps(records))


if __name__ == "__main__":
    main(*sys.argv[1:])
