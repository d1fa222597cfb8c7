import pytest

from tests.service.api.conftest import in_process, png
from tests.service.video.scenes import scene

STAFF = {"ada": "s1/1", "bob": "s5/1"}


@pytest.fixture(scope="package")
def _service(tmp_path_factory, weights_dir):
    data_dir = tmp_path_factory.mktemp("data")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VIRTFACE_WEIGHTS_DIR", str(weights_dir))
        with in_process(data_dir, model="sface") as http:
            http.data_dir = data_dir
            yield http


@pytest.fixture
def service(_service, samples):
    """With `sface`, and a new gallery `staff`."""
    _service.put("/v1/galleries/staff").raise_for_status()
    for person, photo in STAFF.items():
        path = f"/v1/galleries/staff/people/{person}/faces"
        _service.post(path, content=png(scene(samples, {photo: 100}))).raise_for_status()
    yield _service
    _service.deployment.galleries.put("staff", {"require_liveness": False})
    for person in _service.deployment.people.page("staff").items:
        _service.deployment.people.delete("staff", person.person)
