"""The threshold of one comparison: a gallery's people as the cohort, and the pair rule on stored faces."""

import io
import json

import numpy as np
import pytest
from PIL import Image, ImageFilter
from sqlalchemy import update

from tests.service.stored import AS_IT_IS, embedding, fill_gallery, picture
from virtface_models.embedding import Embedding
from virtface_models.faces import Defects
from virtface_models.packs.catalog import named_manifest
from virtface_service.api.auth import match_keys
from virtface_service.store import schema


def crowd(pack, seeds, pull=1.0):
    """Strangers who all lean one way, as blurred faces do: at a `pull` of 1 any two score about 0.5."""
    vectors = np.stack([embedding(pack, seed).vector + pull * embedding(pack, 10**6).vector for seed in seeds])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def codes(answer):
    return [flag.code for flag in answer.flags]


@pytest.fixture
def crowded(deploy, old_pack):
    deployment = deploy()
    fill_gallery(deployment, "staff", crowd(old_pack, range(60)))
    return deployment


def test_a_crowded_gallery_turns_strangers_away_and_still_names_its_people(crowded, old_pack):
    strangers = [Embedding(vector, old_pack.id) for vector in crowd(old_pack, range(100, 130))]
    answers = [crowded.identify("staff", stranger) for stranger in strangers]
    member = Embedding(crowd(old_pack, [7])[0] + 0.3 * embedding(old_pack, 999).vector, old_pack.id)

    for answer in answers:
        (face,) = answer.faces
        assert answer.threshold == crowded.galleries.get("staff").threshold
        assert answer.threshold < face.candidates[0].similarity < face.threshold
        assert (face.match, codes(face), face.false_match_rate) == (None, ["crowded"], answer.false_match_rate)
    assert crowded.identify("staff", member).faces[0].match.person == "p7"


def test_both_kinds_of_verify_use_the_cohort_and_keep_the_unraised_decision(crowded, old_pack):
    a, b = (Embedding(vector, old_pack.id) for vector in crowd(old_pack, (100, 101), pull=1.2))
    plain = crowded.verify_pair(a, b)
    assert (plain.match, plain.flags) == (True, ())
    for answer in (crowded.verify_pair(a, b, gallery="staff"), crowded.verify("staff", "p3", a)):
        assert (answer.match, codes(answer), answer.unraised.threshold) == (False, ["crowded"], plain.threshold)
        assert plain.threshold < answer.similarity < answer.threshold
        assert answer.to_json()["flags"][0].keys() == {"code", "detail"}
        assert "unraised" not in answer.to_json()


def test_a_given_threshold_stays_and_gets_its_true_rate(crowded, old_pack):
    answer = crowded.identify("staff", Embedding(crowd(old_pack, [100])[0], old_pack.id), threshold=0.47)
    (face,) = answer.faces
    assert (face.threshold, bool(face.match)) == (0.47, True)
    assert answer.false_match_rate < 1e-4 < 0.05 < face.false_match_rate


def test_a_second_id_of_one_person_does_not_lock_them_out(deploy, old_pack):
    deployment, probe = deploy(), embedding(old_pack, 0)
    fill_gallery(deployment, "staff", crowd(old_pack, [0, *range(20)], pull=0))
    answer = deployment.identify("staff", probe)
    assert [(face.threshold, face.flags) for face in answer.faces] == [(answer.threshold, ())]


def test_the_cohort_follows_writes_on_every_replica_whatever_is_listed(deployment, deploy, database_url, old_pack):
    other, probe = deploy(database_url=database_url), Embedding(crowd(old_pack, [100])[0], old_pack.id)

    def is_raised():
        answers = [d.identify("staff", probe, top_k=k) for d, k in ((deployment, 1), (other, 50))]
        assert answers[0].faces[0].threshold == answers[1].faces[0].threshold
        return answers[0].faces[0].threshold > answers[0].threshold

    fill_gallery(deployment, "staff", crowd(old_pack, range(17)))
    assert not is_raised()
    other.enroll("staff", "last", [Embedding(crowd(old_pack, [17])[0], old_pack.id)])
    assert is_raised()
    deployment.people.delete("staff", "p0")
    assert not is_raised()


def test_a_crowd_does_not_make_every_enrolment_resemble_another(crowded, old_pack):
    new, again = (Embedding(vector, old_pack.id) for vector in crowd(old_pack, (100, 5)))
    assert crowded.enroll("staff", "new", [new]).flags == ()
    assert [(flag.code, flag.person) for flag in crowded.enroll("staff", "twin", [again]).flags] == [
        ("resembles_other", "p5")
    ]


def blurred(path, radius=2.5):
    file = io.BytesIO()
    Image.open(path).filter(ImageFilter.GaussianBlur(radius)).save(file, "PNG")
    return file.getvalue()


@pytest.fixture
def bundled(deploy):
    deployment = deploy(model="virtface-s1")
    deployment.galleries.put("staff", {})
    return deployment


def test_a_small_gallery_judges_as_a_pair_is_judged(bundled, samples):
    site, enrolled = bundled, blurred(samples / "s1/1.png")
    (face,) = site.enroll("staff", "ada", [enrolled], force=True).faces
    poor, clean = blurred(samples / "s2/1.png"), (samples / "s2/1.png").read_bytes()

    pair, claim = bundled.verify_pair(poor, enrolled), site.verify("staff", "ada", poor)
    assert (claim.threshold, codes(claim)) == (pair.threshold, ["both_poor"])
    assert claim.threshold > claim.unraised.threshold
    assert "both_poor" not in codes(site.verify("staff", "ada", clean))
    answer = site.identify("staff", poor)
    assert (answer.faces[0].threshold > answer.threshold, codes(answer.faces[0])) == (True, ["both_poor"])
    (stored,) = site.people.get("staff", "ada").faces
    assert (stored.quality, "defects" in stored.to_json()) == (face.quality, False)
    assert "blurred" in codes(stored.quality)


def test_a_review_judges_faces_as_matching_does(bundled, samples):
    for n in range(1, 5):
        bundled.enroll("staff", f"p{n}", [blurred(samples / f"s{n}/1.png")], force=True)
    for n in (1, 2):
        bundled.enroll("staff", f"noise{n}", [picture(1, n)], **AS_IT_IS)

    review = bundled.reviewer.review("staff")
    assert (review.duplicates, review.false_matches) == ((), 0)
    assert [poor.face.person for poor in review.poor if "not_aligned" in codes(poor)] == ["noise1", "noise2"]


def test_an_enrolled_picture_that_is_no_face_explains_its_threshold(bundled, samples):
    site, photo = bundled, (samples / "s1/1.png").read_bytes()
    site.enroll("staff", "ada", [picture(1)], **AS_IT_IS)
    claim, (found,) = site.verify("staff", "ada", photo), site.identify("staff", photo).faces
    for answer in (claim, found):
        assert (answer.threshold, codes(answer)) == (1, ["doubtful_face"])
    assert claim.warnings == (claim.flags[0].detail,)
    seen = match_keys.verification(claim, of_pair=False)
    assert (seen.flags, seen.warnings) == ((), ())
    assert codes(site.verify("staff", "ada", photo, threshold=0.4)) == []
    assert codes(site.verify("staff", "ada", picture(2), aligned=True)) == []  # Its own quality says so.


def test_a_persons_good_photo_still_matches_when_their_poor_one_is_closer(deploy, old_pack, samples):
    deployment, photo = deploy(), blurred(samples / "s1/1.png")
    probe = deployment.engine.face(photo).embedding.vector
    deployment.galleries.put("staff", {})

    def at(cosine, seed):
        across = embedding(old_pack, seed).vector
        across = across - (across @ probe) * probe
        return Embedding(cosine * probe + np.sqrt(1 - cosine**2) * across / np.linalg.norm(across), old_pack.id)

    deployment.enroll("staff", "ada", [at(0.6, 1)])
    with deployment.database.writing() as connection:
        connection.execute(update(schema.faces), {"found": json.dumps({"defects": Defects(blur=1).to_bytes().hex()})})
    assert not deployment.verify("staff", "ada", photo).match
    assert not deployment.identify("staff", photo, fpir=1e-4).faces[0].match

    deployment.enroll("staff", "ada", [at(0.48, 2)], force=True)
    answer = deployment.verify("staff", "ada", photo)
    assert (answer.match, answer.similarity > 0.55, answer.flags) == (True, True, ())
    assert deployment.identify("staff", photo, fpir=1e-4).faces[0].match.person == "ada"


def test_an_earlier_copy_of_a_shipped_pack_gets_its_pair_curves_and_keeps_its_calibration(
    deploy, bundled, samples, tmp_path
):
    shipped = bundled.engine.pack
    mine = named_manifest("sface").calibration
    manifest = shipped.copy_to(tmp_path / "earlier").weights.with_name("manifest.json")
    manifest.write_text(
        shipped.manifest.model_copy(update={"pair_curves": None, "calibration": mine}).model_dump_json()
    )
    deploy(model=tmp_path / "earlier").galleries.put("earlier", {})

    pair = blurred(samples / "s1/1.png"), blurred(samples / "s2/1.png")
    now, earlier = (bundled.verify_pair(*pair, gallery=name) for name in ("staff", "earlier"))
    shifts = [np.arctanh(answer.threshold) - np.arctanh(answer.unraised.threshold) for answer in (now, earlier)]
    assert (earlier.calibration_id, shifts[1] > 0, shifts[1]) == (mine.id, True, pytest.approx(shifts[0]))
