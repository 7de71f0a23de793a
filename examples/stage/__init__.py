"""What the examples stand on: services that count, a sidecar in a folder of its own, and no telemetry."""

import os

from .services import Services
from .sidecar import Sidecar, binary, configure

__all__ = ["Services", "Sidecar", "binary", "configure"]

# The frameworks read these as they are imported.
os.environ.update(
    AGENT_FRAMEWORK_USER_AGENT_DISABLED="true",
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TRACING_ENABLED="false",
    CREWAI_TESTING="true",  # or it asks on the terminal whether to upload a trace
    LANGCHAIN_TRACING_V2="false",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="true",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)
