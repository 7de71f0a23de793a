"""The pytest fixture `sidecar`. pytest loads this module by itself once the package is installed."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import pytest

from . import clients, control, launch
from .testing import Sidecar


@pytest.fixture
def sidecar_config(request: pytest.FixtureRequest) -> Path:
    """The config file: the nearest sidecar.yaml in or above the test's folder. Override it to choose another."""
    for folder in request.path.parents:
        if (folder / "sidecar.yaml").exists():
            return folder / "sidecar.yaml"
    pytest.fail(
        f"There is no sidecar.yaml in or above {request.path.parent}. Define a fixture `sidecar_config` with its path.",
        pytrace=False,
    )


@pytest.fixture
def sidecar_upstreams() -> Mapping[str, str]:
    """URLs that replace those of the config, by the upstream's name. Override it to use a test server."""
    return {}


class _Home:
    """What the tests' sidecars share, so that a client which outlives one test still works in the next."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.address = folder, "127.0.0.1:0"


@pytest.fixture(scope="session")
def _sidecar_home(tmp_path_factory: pytest.TempPathFactory) -> _Home:
    return _Home(tmp_path_factory.mktemp("sidecar"))


@pytest.fixture
def sidecar(
    sidecar_config: Path, sidecar_upstreams: Mapping[str, str], _sidecar_home: _Home, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Sidecar]:
    """A sidecar with an empty ledger. The test's own calls go through it, as under `sidecar run`."""
    with Sidecar(Path(sidecar_config), sidecar_upstreams, _sidecar_home.folder, _sidecar_home.address) as started:
        _sidecar_home.address = started.address
        before, after = started.environments()
        for name in before.keys() - after.keys():
            monkeypatch.delenv(name, raising=False)
        for name, value in after.items() - before.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(launch, "proxy", os.environ["HTTPS_PROXY"])
        control.find().refresh()  # an earlier test may have had other upstreams
        clients.install()
        yield started
        if problems := started.unused_faults():
            pytest.fail(" ".join(problems), pytrace=False)
