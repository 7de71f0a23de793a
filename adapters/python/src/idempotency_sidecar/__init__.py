"""Tells the idempotency sidecar which run and step an agent's calls belong to."""

from . import errors
from .clients import attach, install
from .context import Place, current, repeat, step
from .errors import PossibleDuplicate, Refusal, RunIncomplete, SidecarDown, SidecarError
from .refusals import araise_for_refusal, raise_for_refusal
from .runs import Run, run

__all__ = [
    "Place",
    "PossibleDuplicate",
    "Refusal",
    "Run",
    "RunIncomplete",
    "SidecarDown",
    "SidecarError",
    "araise_for_refusal",
    "attach",
    "current",
    "errors",
    "install",
    "raise_for_refusal",
    "repeat",
    "run",
    "step",
]
