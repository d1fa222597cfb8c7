from pathlib import Path

import pytest

from tests.service.conftest import postgres, postgres_server  # noqa: F401

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/stored.json"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    """The folder that `freeze.py` had one release write."""
    return request.param


@pytest.fixture
def recorded():
    """What the latest release's manual promised. That release kept the promises of those before it."""
    return lambda name: set((RELEASES[-1] / f"{name}.txt").read_text("utf-8").splitlines())
