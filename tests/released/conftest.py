from pathlib import Path

import pytest

from tests.released.offer import NEEDS
from tests.service.conftest import postgres, postgres_server  # noqa: F401

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/stored.json"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    """The folder that `freeze.py` had one release write."""
    return request.param


@pytest.fixture
def recorded():
    """What any release offered. Only the latest one's demands count, since one that was dropped may not return."""

    def facts(name):
        *earlier, latest = ((one / f"{name}.txt").read_text("utf-8").splitlines() for one in RELEASES)
        return {*latest, *(fact for lines in earlier for fact in lines if NEEDS not in fact)}

    return facts
