"""Starts a real tracer, which exports nothing or only to the collector on loopback."""

import os
from contextlib import contextmanager, nullcontext
from uuid import uuid4


def start(name, collector):
    """Gives a function whose context manager puts its block in a new trace."""
    if name == "opentelemetry":
        return start_opentelemetry()
    if name == "sentry":
        return start_sentry()
    if name == "datadog":
        return start_datadog(collector)
    return nullcontext


def start_opentelemetry():
    os.environ["OTEL_PROPAGATORS"] = "tracecontext,baggage,b3,b3multi,jaeger,xray"
    from opentelemetry import baggage, context, trace
    from opentelemetry.instrumentation.botocore import BotocoreInstrumentor
    from opentelemetry.instrumentation.httpx import HTTPX2ClientInstrumentor
    from opentelemetry.instrumentation.requests import RequestsInstrumentor
    from opentelemetry.sdk.trace import TracerProvider

    trace.set_tracer_provider(TracerProvider())  # it has no exporter
    for instrumentor in (BotocoreInstrumentor, HTTPX2ClientInstrumentor, RequestsInstrumentor):
        instrumentor().instrument()

    @contextmanager
    def new_trace():
        token = context.attach(baggage.set_baggage("attempt", uuid4().hex))
        with trace.get_tracer("test").start_as_current_span("call"):
            yield
        context.detach(token)

    return new_trace


def start_sentry():
    import sentry_sdk

    sentry_sdk.init(traces_sample_rate=1.0)  # with no DSN it exports nothing

    @contextmanager
    def new_trace():
        with sentry_sdk.isolation_scope() as scope:
            scope.set_new_propagation_context()
            yield

    return new_trace


def start_datadog(collector):
    os.environ.update(
        DD_TRACE_AGENT_URL=collector,
        DD_DOGSTATSD_URL="unix://" + os.path.expanduser("~/no-dogstatsd"),
        DD_INSTRUMENTATION_TELEMETRY_ENABLED="false",
        DD_REMOTE_CONFIGURATION_ENABLED="false",
        DD_CRASHTRACKING_ENABLED="false",
    )
    import ddtrace
    from ddtrace.trace import tracer

    ddtrace.patch(botocore=True, httpx2=True, requests=True, urllib3=True)
    return lambda: tracer.trace("call")
