"""Liveness in the use cases, with the real nets. `require_liveness` must fail closed."""

import pytest

from tests.conftest import SHARED, require
from tests.service.driven import Driven
from tests.service.galleries.importing.folders import enroll_folder
from tests.service.races import once_before
from tests.service.stored import everything
from virtface_models.engine import Embedding, FaceEngine
from virtface_models.errors import Forbidden, NotLive, Unavailable
from virtface_models.imaging.crops import encode_crop


@pytest.fixture(scope="module")
def frames():
    folder = SHARED / "cases/liveness"
    require(folder.is_dir(), "needs the frames in ../shared/cases")
    return {"live": (folder / "live.jpg").read_bytes(), "attack": min(folder.glob("attack*")).read_bytes()}


@pytest.fixture(scope="module")
def door(tmp_path_factory, weights_dir, old_pack, frames):
    """Both frames are enrolled, so nothing but liveness stands between the attack and a match."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VIRTFACE_WEIGHTS_DIR", str(weights_dir))
        with Driven(data_dir=tmp_path_factory.mktemp("door"), model=old_pack) as deployment:
            for name in ("door", "open"):
                deployment.galleries.put(name, {"require_liveness": name == "door"})
                for person, frame in frames.items():
                    deployment.enroll(name, person, [frame])
            deployment.engine.faces(frames["live"], liveness=True)
            patch.undo()  # The nets are loaded, and another test needs them missing.
            yield deployment


def attempts(deployment, gallery, person, source, **options):
    """Whether identify and verify matched, each with its face's liveness and whether it is flagged `not_live`."""
    found = deployment.identify(gallery, source, **options).faces[0]
    claim = deployment.verify(gallery, person, source, **options)
    return [
        (
            bool(answer.match),
            "unchecked" if face.liveness is None else face.liveness.live,
            "not_live" in [flag.code for flag in answer.flags],
        )
        for answer, face in ((found, found), (claim, claim.face_a))
    ]


def test_a_live_face_matches_and_an_attack_only_where_nobody_checks(door, frames):
    assert [each[:2] for each in attempts(door, "door", "live", frames["live"])] == [(True, True)] * 2
    assert [each[:2] for each in attempts(door, "open", "attack", frames["attack"])] == [(True, "unchecked")] * 2
    assert attempts(door, "open", "attack", frames["attack"], liveness=True) == [(False, False, True)] * 2


@pytest.mark.parametrize("options", [{}, {"liveness": False}, {"threshold": -1}])
def test_no_option_gets_round_require_liveness(door, frames, options):
    assert attempts(door, "door", "attack", frames["attack"], **options) == [(False, False, True)] * 2


def test_a_sign_up_gallery_checks_enrolments_unless_an_admin_waives_it(door, frames):
    door.galleries.put("members", {"unique": True, "require_liveness": True})
    with pytest.raises(NotLive):
        door.enroll("members", "print", [frames["attack"]], force=True)
    with pytest.raises(Forbidden):
        door.enroll("members", "print", [frames["attack"]], no_liveness=True, admin=False)
    assert door.enroll("members", "live", [frames["live"]], admin=False).faces[0].liveness.live
    assert door.enroll("members", "file", [frames["attack"]], no_liveness=True, unique=False).faces[0].created


def test_with_liveness_one_picture_twice_is_no_match(door, frames):
    pair = frames["live"], frames["live"]
    answers = door.verify_pair(*pair), door.verify_pair(*pair, liveness_a=True)
    assert [(each.match, each.same_picture) for each in answers] == [(True, True), (False, True)]


def test_a_ready_crop_cannot_be_judged_and_so_cannot_pass(door, frames):
    crop = encode_crop(door.engine.face(frames["live"]).crop)
    assert attempts(door, "door", "live", crop, aligned=True, threshold=-1) == [(False, None, True)] * 2


def test_an_embedding_cannot_pass(door, frames, old_pack):
    vector = Embedding(door.engine.face(frames["live"]).embedding.vector, old_pack.id)
    for use in (
        lambda: door.identify("door", vector, threshold=-1),
        lambda: door.verify("door", "live", vector, threshold=-1),
        lambda: door.enroll("open", "new", [vector], liveness=True),
        lambda: door.verify_pair(vector, vector, liveness_b=True),
    ):
        with pytest.raises(NotLive, match="embedding"):
            use()
    assert door.verify_pair(vector, vector, gallery="door").match


@pytest.mark.parametrize("step", ["identify", "verify"])
def test_a_photo_that_was_waiting_when_the_setting_was_made_is_checked(door, frames, step):
    site = door
    site.galleries.put("later", {"require_liveness": False})
    site.enroll("later", "attack", [frames["attack"]])
    with once_before(FaceEngine, "find", lambda: site.galleries.put("later", {"require_liveness": True})):
        if step == "identify":
            assert not site.identify("later", frames["attack"]).faces[0].match
        else:
            assert not site.verify("later", "attack", frames["attack"]).match


def test_enrolment_refuses_an_attack_though_forced_or_enrolled_before(door, frames, tmp_path):
    before = everything(door)
    for person in ("new", "attack"):
        with pytest.raises(NotLive, match=r"^image 2: "):
            door.enroll("open", person, list(frames.values()), liveness=True, force=True)
    (again,) = door.enroll("open", "live", [frames["live"]], liveness=True).faces
    (tmp_path / "eve").mkdir()
    (tmp_path / "eve/1.jpg").write_bytes(frames["attack"])

    assert [each.code for each in enroll_folder(door, "open", tmp_path, liveness=True).skipped] == ["not_live"]
    assert (again.created, again.liveness.live, everything(door)) == (False, True, before)


def test_photos_are_checked_only_where_it_is_asked(door, frames):
    results = door.embed(list(frames.values()), liveness=True).results
    assert [bool(result.faces[0].liveness) for result in results] == [True, False]
    card, selfie = (door.verify_pair(frames["attack"], frames[b], threshold=-1, liveness_b=True) for b in frames)
    assert (card.match, selfie.match, "liveness" in card.to_json()["face_a"]) == (True, False, False)


def test_missing_weights_are_warned_of_and_never_skip_the_check(deploy, samples, caplog):
    deployment, photo = deploy(liveness_threshold=0.7), (samples / "s1/1.png").read_bytes()
    deployment.galleries.put("door", {})
    deployment.enroll("door", "ada", [photo])
    for step in (lambda: deployment.galleries.put("door", {"require_liveness": True}), deployment.warm_up):
        caplog.clear()
        step()
        assert "models pull liveness" in caplog.text
    with pytest.raises(Unavailable):
        deployment.identify("door", photo)
    with pytest.raises(Unavailable):
        deployment.verify("door", "ada", photo)
    assert deployment.engine.liveness_threshold == 0.7
