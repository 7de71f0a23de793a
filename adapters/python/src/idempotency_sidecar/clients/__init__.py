"""Puts the run and the step on the calls of requests, httpx, aiohttp, urllib and the MCP SDK."""

import functools
import importlib
from collections.abc import Iterable
from typing import TypeVar

from .. import frameworks, threads
from ..control import Address, address_of
from ..patching import when_imported
from . import mcp

_Client = TypeVar("_Client")

# A library, the class of its clients, and the module here that patches it.
_LIBRARIES = {
    "requests": ("Session", "requests"),
    "httpx": ("BaseClient", "httpx"),
    "httpx2": ("BaseClient", "httpx"),
    "aiohttp": ("ClientSession", "aiohttp"),
    "urllib.request": ("OpenerDirector", "urllib"),
}

_also: set[Address] = set()
_chosen: set[str] = set()  # which of install() and attach() the program has called


def install(*, also: Iterable[str] = ()) -> None:
    """Covers every client in the process, made before or after. It is safe to repeat.

    `also` names further URLs that lead to the sidecar: an upstream's own `listen` address, or a
    host whose connections the network redirects.
    """
    _also.update(_addresses(also))
    _install_once()


def install_unless_attached() -> None:
    if "attach" not in _chosen:
        install()


def installed() -> list[str] | None:
    """Returns the `also` with which another process can install the same, or None if nothing is installed."""
    if "install" not in _chosen:
        return None
    return [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in _also]


def attach(client: _Client, *, also: Iterable[str] = ()) -> _Client:
    """Covers one requests Session, httpx Client, aiohttp ClientSession or urllib opener, and returns it."""
    for kind in type(client).__mro__:
        for library, (name, module) in _LIBRARIES.items():
            if kind.__name__ == name and f"{kind.__module__}.".startswith(f"{library}."):
                importlib.import_module(f"{__name__}.{module}").attach(client, _addresses(also))
                _chosen.add("attach")
                threads.watch()
                frameworks.watch()
                return client
    raise TypeError(f"attach() takes a client of requests, httpx, aiohttp or urllib, not {type(client).__name__}.")


@functools.cache
def _install_once() -> None:
    _chosen.add("install")
    for library, (_, module) in _LIBRARIES.items():
        when_imported(library, functools.partial(_patch, library, module, _also))
    when_imported("mcp.client.session", lambda: mcp.patch(importlib.import_module("mcp.client.session")))
    threads.watch()
    frameworks.watch()


def _patch(library: str, module: str, also: set[Address]) -> None:
    importlib.import_module(f"{__name__}.{module}").patch(importlib.import_module(library), also)


def _addresses(urls: Iterable[str]) -> set[Address]:
    return {address_of(url) for url in ([urls] if isinstance(urls, str) else urls)}
