"""A person is scored by all of their faces, and a gallery's own people decide how cautious its curve is."""

import numpy as np
import pytest

from tests.service.stored import embedding, fill_gallery
from virtface_models import Embedding
from virtface_models.errors import DuplicateFace
from virtface_models.pipeline.decide import decide_search


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def photo(pack, person, number, noise=1.2):
    """Two of one person score about 0.41, which is no match."""
    return Embedding(
        unit(embedding(pack, person).vector + noise * embedding(pack, [person, number, 7]).vector), pack.id
    )


def test_more_faces_name_someone_whom_no_single_one_does_on_every_replica(deployment, deploy, database_url, old_pack):
    other, probe = deploy(database_url=database_url), photo(old_pack, 1, 0)
    faces = [face for n in range(1, 40) if (face := photo(old_pack, 1, n)) @ probe < 0.44][:6]
    deployment.galleries.put("staff", {})
    deployment.enroll("staff", "ada", faces[:1])
    alone, cost = other.verify("staff", "ada", probe), other.galleries.get("staff").expected_miss_rate
    assert (alone.match, alone.similarity) == (False, pytest.approx(faces[0] @ probe))

    stored = deployment.enroll("staff", "ada", faces, force=True).faces
    claim, (found,) = other.verify("staff", "ada", probe), other.identify("staff", probe, top_k=1).faces
    assert (claim.match, claim.threshold, found.match.similarity) == (True, alone.threshold, claim.similarity)
    assert found.match.face_id == stored[np.argmax([face @ probe for face in faces])].id
    assert other.galleries.get("staff").expected_miss_rate < cost / 2
    with pytest.raises(DuplicateFace):
        other.enroll("staff", "twin", [probe], unique=True, force=True)

    for face in stored[1:]:
        deployment.people.delete_face("staff", "ada", face.id)
    assert other.verify("staff", "ada", probe).similarity == alone.similarity


def test_an_unlike_face_matches_by_itself_however_old_it_is(deploy, old_pack):
    deployment = deploy()
    deployment.galleries.put("staff", {})
    faces = [photo(old_pack, 2, 0, noise=0.6), *(photo(old_pack, 1, n) for n in range(20))]
    deployment.enroll("staff", "ada", faces, force=True)
    assert deployment.verify("staff", "ada", photo(old_pack, 2, 1, noise=0.6)).match
    assert deployment.identify("staff", faces[0]).faces[0].match.similarity == pytest.approx(1, abs=1e-3)
    assert not deployment.verify("staff", "ada", photo(old_pack, 3, 1)).match


@pytest.mark.parametrize(
    ("people", "pull", "relief"), [(50, 0, 0), (120, 0, 0.5), (200, 0, 1), (1500, 0, 1), (200, 0.5, 0)]
)
def test_only_many_varied_people_lift_the_margin(deploy, old_pack, people, pull, relief):
    deployment, random = deploy(), np.random.default_rng(0)
    vectors = unit(unit(random.standard_normal((people, 128))) + pull * embedding(old_pack, 0).vector)
    fill_gallery(deployment, "staff", vectors, metadata=lambda n: {"site": n % 2})
    expected = decide_search(old_pack, people=people, fmr=None, relief=relief * old_pack.calibration.margin)
    answer = deploy().identify("staff", embedding(old_pack, 1))
    assert answer.threshold == deployment.galleries.get("staff").threshold == pytest.approx(expected.threshold)
    assert answer.false_match_rate == pytest.approx(min(1e-4, 0.01 / people))
    part = deployment.identify("staff", embedding(old_pack, 1), where=["site:0"])
    assert part.threshold == decide_search(old_pack, people=people // 2, fmr=None).threshold
