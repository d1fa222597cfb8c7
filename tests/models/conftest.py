import pytest
from PIL import Image

from tests.conftest import SHARED, require
from virtface_models import FaceEngine
from virtface_models.labelled.folders import labelled_photos


def engine_with(weights_dir, model, **options):
    with pytest.MonkeyPatch.context() as patch:
        if weights_dir:
            patch.setenv("VIRTFACE_WEIGHTS_DIR", str(weights_dir))
        return FaceEngine(model, **options)


@pytest.fixture(scope="package")
def sface(weights_dir):
    return engine_with(weights_dir, "sface", threads=2)


@pytest.fixture(scope="package")
def bundled():
    """What a bare clone runs: the bundled pack, with yuface."""
    pytest.importorskip("yuface")
    return engine_with(None, "virtface-s1", threads=2)


@pytest.fixture(params=["bundled", "sface"])
def engine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="package")
def files(photos):
    """The 120 JPEG files, four of each person in a row."""
    return [path.read_bytes() for _, path in labelled_photos(photos)]


@pytest.fixture(scope="package")
def cases():
    require((SHARED / "cases").is_dir(), "needs the inputs in ../shared/cases")
    return SHARED / "cases"


@pytest.fixture(scope="package")
def orl(samples):
    return lambda person, number=1: Image.open(samples / f"s{person}/{number}.png").convert("RGB")
