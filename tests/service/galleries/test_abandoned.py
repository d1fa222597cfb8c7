"""Work whose client has gone is dropped between photos and before it commits."""

from contextlib import contextmanager

import pytest

from tests.service.stored import AS_IT_IS, embedding, everything, picture
from virtface_service.jobs import Abandoned, current_job


class LeavingClient:
    def __init__(self, photos):
        self.waits_for, self.photos = photos, 0

    def on_photo_thread(self, work):
        self.check_wanted()
        self.photos += 1
        return work()

    def check_wanted(self):
        if self.photos >= self.waits_for:
            raise Abandoned

    def note_progress(self):
        pass


@contextmanager
def gone_after(photos):
    token = current_job.set(client := LeavingClient(photos))
    try:
        with pytest.raises(Abandoned):
            yield
    finally:
        current_job.reset(token)
    assert client.photos == photos


def test_nothing_is_written_for_a_client_that_has_gone(deployment, old_pack):
    batch = [picture(seed) for seed in (2, 3, 4)]
    deployment.galleries.put("staff", {})
    (face,) = deployment.enroll("staff", "ada", [embedding(old_pack, 1)]).faces
    before = everything(deployment)

    for photos in range(4):
        with gone_after(photos):
            deployment.enroll("staff", "bob", batch, **AS_IT_IS)
    with gone_after(1):
        deployment.embed(batch, aligned=True)
    for write in (
        lambda: deployment.galleries.put("guests", {}),
        lambda: deployment.galleries.put("staff", {"fmr": 0.1}),
        lambda: deployment.people.update("staff", "ada", {"name": "Ada"}),
        lambda: deployment.people.delete_face("staff", "ada", face.id),
        lambda: deployment.people.delete("staff", "ada"),
        lambda: deployment.galleries.delete("staff", confirm="staff"),
    ):
        with gone_after(0):
            write()
    assert everything(deployment) == before
