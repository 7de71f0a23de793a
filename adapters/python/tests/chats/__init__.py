"""One chat agent on each framework, in the framework's usual loop, with a model that follows a script."""

import importlib
from importlib.util import find_spec

import examples.stage  # noqa: F401 (it turns the frameworks' telemetry off)

# CrewAI has an environment of its own. AutoGen shares a third with some other frameworks.
if find_spec("crewai"):
    FRAMEWORKS, VARIANTS = ["on_crewai.Native"], ["on_crewai.Text"]
    SWALLOWING = FRAMEWORKS + VARIANTS
elif find_spec("autogen_agentchat"):
    FRAMEWORKS = ["on_autogen.Agent", "on_ag2.Agent", "on_agent_framework.Agent", "on_pydantic_ai.Agent"]
    VARIANTS = ["on_autogen.Team", "on_agent_framework.Streamed", "on_agent_framework.Workflow"]
    VARIANTS += ["on_pydantic_ai.Streamed"]
    SWALLOWING = [*FRAMEWORKS[:3], "on_pydantic_ai.HandlingErrors"]
else:
    FRAMEWORKS = ["on_langchain.CreateAgent", "on_adk.Agent", "on_openai.Agent"]
    VARIANTS = [f"on_langchain.{name}" for name in ("Async", "Prebuilt", "WithToolNode", "ByHand", "Functional")]
    VARIANTS += ["on_openai.Streamed"]
    # These hand a tool's exception to the model.
    SWALLOWING = ["on_langchain.HandlingErrors", "on_adk.HandlingErrors", "on_openai.Agent"]


def load(name):
    module, kind = name.split(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), kind)
