"""Real faces and real packs for every test. No test reaches the model hub or the user's own folders."""

import gc
import os
import tarfile
from pathlib import Path

import pytest
from hypothesis import settings

from virtface_service.samples import write_samples

SHARED = Path(__file__).resolve().parents[2] / "shared"
SLOWEST_FIRST = ("training", "test_docs.py", "released", "test_packaging.py", "service")

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """The long files go first, so that neither worker of `make test` is left alone with one at the end."""
    ranks = {name: rank for rank, name in enumerate(SLOWEST_FIRST)}
    depth = len(Path(__file__).parent.parts)
    items.sort(key=lambda item: ranks.get(item.path.parts[depth], len(ranks)))


def pytest_collection_finish():
    """Otherwise every full collection walks all of PyTorch's objects."""
    gc.freeze()


def require(present, reason):
    """Skip where something outside the repository is absent. In CI everything must be there."""
    if not present:
        (pytest.fail if os.environ.get("VIRTFACE_TEST_EVERYTHING") else pytest.skip)(reason)


def files_of(name):
    require((archive := SHARED / "data" / name).is_file(), f"needs {name}")
    with tarfile.open(archive) as tar:
        return {each.name: tar.extractfile(each).read() for each in tar if each.isfile()}


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [n for n in os.environ if n.startswith("VIRTFACE_") and not n.startswith("VIRTFACE_TEST_")]:
            patch.delenv(name)
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("HF_HOME", str(home / "hub"))
        patch.setenv("XDG_CACHE_HOME", str(home / "cache"))
        patch.setenv("XDG_DATA_HOME", str(home / "data"))
        yield


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """The ORL faces as `s<1-40>/<1-10>.png`, 92×112 and grey."""
    folder = tmp_path_factory.mktemp("samples")
    write_samples(folder)
    return folder


@pytest.fixture(scope="session")
def photos():
    """30 people with four LFW photos each."""
    require((SHARED / "data/photos").is_dir(), "needs the photos in ../shared/data")
    return SHARED / "data/photos"


@pytest.fixture(scope="session")
def weights_dir():
    """The SFace and YuNet files, for VIRTFACE_WEIGHTS_DIR or a stand-in hub."""
    require((SHARED / "weights").is_dir(), "needs the sface files in ../shared/weights")
    return SHARED / "weights"


@pytest.fixture
def with_sface(weights_dir, monkeypatch):
    """Makes `sface` and the YuNet file available to this test and its subprocesses."""
    monkeypatch.setenv("VIRTFACE_WEIGHTS_DIR", str(weights_dir))
