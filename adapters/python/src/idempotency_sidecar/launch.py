"""What `sidecar run` does to a Python program as it starts. It imports little, since most scripts make no calls."""

import os

from . import clients

proxy: str | None = None  # the sidecar's URL as a proxy, with the launch as its user name


def instrument() -> None:
    global proxy
    proxy = os.environ.get("HTTPS_PROXY")  # the program may remove it later
    clients.install()
    clients.refuse_the_rest()
