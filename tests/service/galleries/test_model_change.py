"""Which pack serves a gallery, and `reembed`."""

import gc
import json
import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from unittest.mock import ANY

import numpy as np
import pytest
from sqlalchemy import delete, update

from tests.service.races import once_before
from tests.service.stored import AS_IT_IS, check_consistent, embedding, everything, picture, tiny_pack
from virtface_models.engine import FaceEngine
from virtface_models.errors import InvalidRequest, ModelMismatch, NotFound
from virtface_models.evaluation.calibrate import measure_calibration
from virtface_models.evaluation.comparison import is_worse
from virtface_models.evaluation.difference import Difference
from virtface_models.packs.catalog import load_pack
from virtface_models.packs.curves import Curve
from virtface_models.packs.manifest import FineTuning
from virtface_service.galleries.model_change import reembed as moving
from virtface_service.galleries.model_change.labelled import labelled_faces
from virtface_service.store import face_rows, schema


@pytest.fixture
def server(deployment):
    deployment.galleries.put("staff", {})
    for seed in range(6):
        deployment.enroll("staff", f"p{seed}", [picture(seed)], **AS_IT_IS)
    return deployment


@pytest.fixture
def command(deploy, database_url, new_pack, tmp_path):
    """On PostgreSQL it has another data folder, as on another machine."""
    return deploy(database_url=database_url, model=new_pack, data_dir=tmp_path / ("far" if database_url else "data"))


def answer(deployment, seed):
    result = deployment.identify("staff", picture(seed), aligned=True, threshold=0.99)
    return result.model, result.faces[0].match and result.faces[0].match.person


def test_a_gallery_keeps_its_pack_whatever_is_named_and_though_the_original_is_gone(
    deploy, database_url, tmp_path, new_pack
):
    mine = tiny_pack(tmp_path / "mine", dimension=64)
    first = deploy(database_url=database_url, model=tmp_path / "mine")
    first.galleries.put("staff", {})
    first.enroll("staff", "ada", [picture(1)], **AS_IT_IS)
    shutil.rmtree(tmp_path / "mine")
    (copy,) = first.folder.packs.glob("*/embedder.onnx")
    copy.write_bytes(b"damaged")

    later = deploy(database_url=database_url, model=new_pack)
    assert answer(later, 1) == (mine.id, "ada")
    assert later.galleries.put("guests", {})[0].model == later.engine.pack.id == new_pack.id
    assert deploy(database_url=database_url, model=None).engine.pack.id == mine.id


def test_a_lost_pack_stops_only_its_own_gallery(deploy, database_url, server, command, new_pack):
    with server.database.writing() as connection:
        connection.execute(delete(schema.pack_parts))
    shutil.rmtree(next(server.folder.packs.iterdir()))
    command.galleries.put("guests", {})
    command.warm_up()

    with pytest.raises(ModelMismatch, match="reembed"):
        answer(command, 1)
    assert [gallery.threshold is None for gallery in command.galleries.page().items] == [False, True]
    command.reembed()
    assert answer(command, 1) == (new_pack.id, "p1")


@pytest.mark.parametrize("use", ["enrolled", "embedded"])
def test_the_fallback_stays_once_it_is_used(deploy, database_url, weights_dir, monkeypatch, use):
    offline = deploy(model=None, database_url=database_url)
    offline.galleries.put("staff", {})
    if use == "enrolled":
        offline.enroll("staff", "ada", [picture(1)], **AS_IT_IS)
    else:
        offline.embed([picture(1)], aligned=True)
    monkeypatch.setenv("VIRTFACE_WEIGHTS_DIR", str(weights_dir))
    pack, notice = deploy(model=None, database_url=database_url).packs.own()
    assert (pack.name, "non-commercial" in notice) == ("virtface-s2", True)
    assert all("`virtface reembed --model sface`" in each for each in (notice, offline.notice))


def test_an_unused_fallback_gives_way_with_its_empty_galleries(deploy, database_url, weights_dir, monkeypatch):
    offline = deploy(model=None, database_url=database_url)
    fallback = offline.galleries.put("staff", {})[0].model
    offline.verify_pair(picture(1), picture(2), aligned=True)
    assert deploy(model=None, database_url=database_url).packs.own()[0].id == fallback
    monkeypatch.setenv("VIRTFACE_WEIGHTS_DIR", str(weights_dir))
    pack, notice = deploy(model=None, database_url=database_url).packs.own()
    assert (pack.name, notice) == ("sface", None)
    # The replica that still runs hands out and stores nothing of the fallback either.
    assert offline.embed([picture(1)], aligned=True).model == offline.galleries.get("staff").model == pack.id
    assert (offline.galleries.put("guests", {})[0].model, offline.notice) == (pack.id, None)


def test_sface_stays_when_the_network_goes(deploy, weights_dir, monkeypatch, tmp_path):
    monkeypatch.setenv("VIRTFACE_WEIGHTS_DIR", str(weights_dir))
    assert deploy(model=None, data_dir=tmp_path / "online").packs.own()[0].name == "sface"
    monkeypatch.delenv("VIRTFACE_WEIGHTS_DIR")
    pack, notice = deploy(model=None, data_dir=tmp_path / "online").packs.own()
    assert (pack.name, notice) == ("sface", None)


def test_a_deployment_that_fell_back_on_an_earlier_bundled_pack_keeps_it(deploy, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("virtface_models.packs.catalog.BUNDLED", "virtface-s1")
        assert deploy(model=None).packs.current(settle=True).name == "virtface-s1"
    pack, notice = deploy(model=None).packs.own()
    assert (pack.name, "virtface-s1" in notice, "virtface-s2" in notice) == ("virtface-s1", True, False)


def test_a_named_model_never_falls_back_to_the_recorded_one(deploy):
    deploy().galleries.put("staff", {})
    with pytest.raises(NotFound):
        deploy(model="no-such-pack").warm_up()


def test_a_gallerys_calibration_changes_with_reembed_and_not_with_the_named_pack(deploy, old_pack, tmp_path, caplog):
    labels = [n // 4 for n in range(400)]
    vectors = np.stack(
        [embedding(old_pack, p).vector + embedding(old_pack, 999 + n).vector for n, p in enumerate(labels)]
    )
    curve = measure_calibration(
        vectors / np.linalg.norm(vectors, axis=1, keepdims=True), np.array(labels), source="test"
    )
    recalibrated = deploy(model=old_pack.remeasured(tmp_path / "recalibrated", calibration=curve))
    plain = deploy(model=None)
    deploy().galleries.put("staff", {})

    def curve_of(deployment):
        return deployment.identify("staff", embedding(old_pack, 1)).calibration_id

    assert curve_of(recalibrated) == curve_of(plain) == old_pack.calibration.id
    recalibrated.warm_up()
    assert "keeps other thresholds" in caplog.text
    assert recalibrated.reembed()[0].embedded == 0
    assert curve_of(plain) == curve_of(deploy(model=old_pack)) == curve.id


def test_a_served_gallery_switches_at_once_and_never_answers_wrongly(
    deploy, database_url, server, command, old_pack, new_pack
):
    before = server.people.page("staff")
    with ThreadPoolExecutor(1) as pool:
        running, answers = pool.submit(command.reembed), [(old_pack.id, "p3")]
        while not running.done():
            answers.append(answer(server, 3))
    answers.append(answer(server, 3))

    switch = answers.index((new_pack.id, "p3"))
    assert answers == [(old_pack.id, "p3")] * switch + [(new_pack.id, "p3")] * (len(answers) - switch)
    assert running.result() == [moving.Move("staff", old_pack.id, new_pack.id, 6, True, (), ANY)]
    assert server.people.page("staff") == before
    assert {row.model for row in everything(server)["embeddings"]} - {None} == {new_pack.id}
    assert deploy(database_url=database_url, model=None).engine.pack.id == new_pack.id
    with pytest.raises(ModelMismatch):
        server.identify("staff", embedding(old_pack, 1))
    check_consistent(server)


def enrol_many(server, person, count):
    for n in range(count):
        server.enroll("staff", person, [picture(100 + n)], **AS_IT_IS)


@pytest.mark.slow
def test_an_interrupted_move_changes_no_answer_and_goes_on_where_it_was(server, command, old_pack, new_pack):
    enrol_many(server, "many", 53)  # Two of them fall into a second batch.

    def interrupt(done, _):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        command.reembed(progress=interrupt)
    assert answer(server, 0) == (old_pack.id, "p0")
    server.people.delete("staff", "p0")
    check_consistent(server)

    assert command.reembed()[0].embedded == 2
    assert [answer(server, seed) for seed in (0, 1, 5)] == [(new_pack.id, person) for person in (None, "p1", "p5")]


@pytest.mark.parametrize("latecomers", [1, pytest.param(65, marks=pytest.mark.slow)])
def test_writes_during_a_move_are_carried_over(server, command, new_pack, latecomers):
    def write():
        server.people.delete("staff", "p1")
        enrol_many(server, "late", latecomers)

    with once_before(moving, "each_result", write):
        command.reembed()

    assert [answer(server, seed) for seed in (1, 2, 100)] == [(new_pack.id, p) for p in (None, "p2", "late")]
    check_consistent(server)


def test_a_face_deleted_while_it_is_embedded_leaves_no_new_embedding(server, command):
    assert command.reembed(progress=lambda *_: server.people.delete("staff", "p1"))[0].embedded == 5
    check_consistent(server)


@pytest.mark.parametrize("request_", ["enroll", "verify", "identify"])
def test_a_request_overtaken_by_the_switch_starts_again_with_the_new_model(server, command, new_pack, request_):
    with once_before(FaceEngine, "find", command.reembed):
        if request_ == "enroll":
            server.enroll("staff", "late", [picture(9)], **AS_IT_IS)
            assert answer(server, 9) == (new_pack.id, "late")
        elif request_ == "verify":
            result = server.verify("staff", "p1", picture(1), aligned=True)
            assert (result.model, result.similarity) == (new_pack.id, pytest.approx(1, abs=0.01))
        else:
            assert answer(server, 1) == (new_pack.id, "p1")


def test_faces_that_cannot_move_are_named_and_hold_the_switch_unless_forced(server, command, old_pack, new_pack):
    with server.database.writing() as connection:
        connection.execute(update(schema.crops).where(schema.crops.c.number == 2).values(png=b"\x89PNG damaged"))
    (held,) = command.reembed()
    assert (held.switched, [(f.person, f.reason) for f in held.stuck]) == (
        False,
        [("p0", "the stored crop is damaged")],
    )

    bare = server.enroll("staff", "bare", [embedding(old_pack, 1)]).faces[0]
    (held,) = command.reembed()
    assert (held.switched, held.stuck) == (False, (moving.StuckFace("bare", bare.id, "no crop is stored"),))
    assert answer(server, 0) == (old_pack.id, "p0")

    (forced,) = command.reembed(force=True)
    assert (forced.switched, [face.person for face in forced.stuck]) == (True, ["p0", "bare"])
    assert (server.galleries.get("staff").faces, answer(server, 1)) == (5, (new_pack.id, "p1"))
    check_consistent(server)


def test_no_gallery_moves_to_a_pack_without_curves(deploy, tmp_path):
    deploy().galleries.put("staff", {})
    with pytest.raises(InvalidRequest, match="calibrate"):
        deploy(model=tiny_pack(tmp_path / "raw", dimension=32, calibrated=False)).reembed()


@pytest.mark.parametrize("change", ["moved", "deleted here", "deleted elsewhere"])
def test_an_engine_that_no_gallery_needs_is_freed(deploy, old_pack, new_pack, change):
    deploy().galleries.put("staff", {})
    server, other = deploy(model=new_pack), deploy(model=new_pack)
    server.warm_up()
    server.check()
    old, own = (weakref.ref(server.packs.engine(pack)) for pack in (old_pack, new_pack))
    server.check()
    gc.collect()
    assert old()
    if change == "moved":
        other.reembed()
        answer(server, 1)
    elif change == "deleted here":
        server.galleries.delete("staff", confirm="staff")
    else:
        other.galleries.delete("staff", confirm="staff")
        server.check()
    gc.collect()
    assert (old(), own()) == (None, server.engine)


def enrol_pairs(deployment, people):
    """Two pictures of each person, which a tiny pack finds about 0.75 alike."""
    deployment.galleries.put("staff", {})
    for n in range(people):
        sources = [picture(n, other=1000 + 2 * n + k) for k in (0, 1)]
        deployment.enroll("staff", f"p{n}", sources, **AS_IT_IS)


def with_curve_moved(pack, folder, by):
    curve = pack.calibration.false_matches
    moved = Curve(scores=(-1, *(np.tanh(np.arctanh(curve.scores[1:]) + by).tolist())), rates=curve.rates)
    return pack.remeasured(folder, calibration=pack.calibration.model_copy(update={"false_matches": moved}))


def test_a_gallery_keeps_its_calibration_for_a_named_pack_until_it_is_dropped(deploy, database_url, new_pack, tmp_path):
    shipped = load_pack("virtface-s2")
    curves = shipped.calibration.model_copy(update={"source": "Our door", "tail_slope": 9.0})
    ours = shipped.remeasured(tmp_path / "ours", calibration=curves)
    site = deploy(database_url=database_url, model=ours)
    site.galleries.put("staff", {})

    def curves_after(model, **options):
        deploy(database_url=database_url, model=model).reembed(**options)
        row = site.galleries.get("staff")
        return site.identify("staff", embedding(shipped if row.model == shipped.id else new_pack, 1)).calibration_id

    assert [curves_after(each) for each in (shipped, new_pack, shipped)] == [
        curves.id,
        new_pack.calibration.id,
        curves.id,
    ]
    assert curves_after(shipped, drop_calibration=True) == shipped.calibration.id != curves.id
    assert [curves_after(each) for each in (new_pack, shipped)][1] == shipped.calibration.id


@pytest.fixture
def as_good_photos(monkeypatch):
    monkeypatch.setattr(face_rows.Owner, "defects", None)


@pytest.mark.parametrize(("by", "worse"), [(0, None), (1, True), (-0.6, True)])
def test_a_dry_run_measures_both_packs_at_their_own_thresholds_and_writes_nothing(
    deploy, new_pack, tmp_path, as_good_photos, by, worse
):
    server = deploy()
    enrol_pairs(server, 12)
    before, warnings = everything(server), []
    command = deploy(model=with_curve_moved(new_pack, tmp_path / "moved", by))
    (move,) = command.reembed(dry_run=True, on_warning=warnings.append)

    misses, false_matches = move.comparison.misses, move.comparison.false_matches
    assert (misses.pairs, false_matches.pairs) == (12, 24 * 22 // 2)
    assert (misses.before, misses.after, false_matches.after > 0.1) == (0, float(by > 0), by < 0)
    assert (move.comparison.worse, len(warnings), move.warnings) == (worse, int(bool(worse)), tuple(warnings))
    assert (move.switched, everything(server)) == (False, before)
    assert json.loads(json.dumps(asdict(move)))["comparison"]["worse"] is worse


def test_a_worse_pack_needs_force_and_the_way_back_is_better(deploy, old_pack, tmp_path, as_good_photos):
    server = deploy()
    enrol_pairs(server, 8)
    threshold, seen = server.galleries.get("staff").threshold, []
    strict = deploy(model=with_curve_moved(old_pack, tmp_path / "strict", 1))
    (held,) = strict.reembed()
    assert (held.switched, held.worse, server.galleries.get("staff").threshold) == (False, True, threshold)
    (there,) = strict.reembed(force=True, on_warning=lambda _: seen.append(server.galleries.get("staff").threshold))
    (back,) = server.reembed()

    assert (seen, there.switched, "True pairs missed: 0% before, 100% after" in there.warnings[0]) == (
        [threshold],
        True,
        True,
    )
    assert (back.comparison.worse, back.warnings) == (False, ())


@pytest.mark.parametrize(
    ("misses", "false_matches", "worse"),
    [
        ((0.1, 0.3), (1e-4, 0), True),
        ((0.1, 0.3), (1e-2, 0), None),
        ((0.3, 0.1), (0, 1e-4), None),
        ((0.3, 0.1), (0, 1e-2), True),
        ((0.3, 0.1), (0, 0), False),
    ],
)
def test_a_trade_of_one_error_for_the_other_is_judged_by_the_wanted_rate(misses, false_matches, worse):
    changes = (Difference(1000, a, b, 0.9 * (b - a), 0.9 * (b - a)) for a, b in (misses, false_matches))
    assert is_worse(*changes, wanted=1e-3) is worse


@pytest.mark.parametrize("helped", [True, None, False])
def test_a_fine_tune_that_did_not_help_is_warned_of_where_no_miss_can_be_measured(
    server, deploy, database_url, new_pack, tmp_path, helped
):
    tuned = new_pack.remeasured(tmp_path / "tuned", fine_tuning=FineTuning(helped=helped, verdict="Its verdict."))
    (move,) = deploy(database_url=database_url, model=tuned).reembed(dry_run=True)
    assert [warning.endswith("Its verdict.") for warning in move.warnings] == ([] if helped else [True])


def test_a_dry_run_names_faces_without_a_crop_and_says_what_it_cannot_measure(server, command, old_pack):
    bare = server.enroll("staff", "bare", [embedding(old_pack, 1)]).faces[0]
    (move,) = command.reembed(dry_run=True, force=True)
    assert (move.stuck, server.galleries.get("staff").faces) == ((moving.StuckFace("bare", bare.id, ANY),), 7)
    assert (move.comparison.faces, move.comparison.misses, move.comparison.worse) == (6, None, None)
    assert "cannot be measured" in move.comparison.lines()[1]


@pytest.mark.parametrize("step", ["weigh_switch", "each_result", "audit"])
@pytest.mark.parametrize("replaced", [False, True])
def test_moving_all_galleries_goes_on_when_one_is_deleted(deploy, new_pack, step, replaced):
    server, command = deploy(), deploy(model=new_pack)
    for name in ("guests", "staff"):
        server.galleries.put(name, {"protected": name == "staff", "require_liveness": name == "staff"})
        server.enroll(name, "ada", [picture(1)], **AS_IT_IS)

    def delete():
        server.galleries.delete("guests", confirm="guests")
        if replaced:
            server.galleries.put("guests", {})

    with once_before(moving, step, delete):
        assert command.reembed()[-1].gallery == "staff"
    staff = server.galleries.get("staff")
    assert (staff.model, staff.protected, staff.require_liveness) == (new_pack.id, True, True)
    check_consistent(server)


def test_a_gallerys_labelled_faces_are_each_persons_newest_ten(deployment, old_pack):
    deployment.galleries.put("staff", {})
    deployment.enroll("staff", "alone", [picture(1)], **AS_IT_IS)
    many = deployment.enroll("staff", "many", [embedding(old_pack, seed) for seed in range(12)], force=True).faces

    faces = labelled_faces(deployment.database, deployment.galleries.find("staff"), old_pack)
    assert faces.people == ["many"] * 10 + ["alone"]
    assert [path.name for path in faces.paths[:10]] == [face.id for face in many[2:]]
    assert faces.embeddings[0] == pytest.approx(embedding(old_pack, 2).vector, abs=1e-6)
    assert faces.defects == [None] * 10 + [deployment.engine.face(picture(1), aligned=True).defects]
    assert (faces.crop_of(faces.paths[0]), faces.crop_of(faces.paths[10]).shape) == (None, (112, 112, 3))


def test_a_request_may_choose_among_the_packs_in_use_and_no_other(deploy, old_pack, new_pack, tmp_path):
    deploy().galleries.put("staff", {})
    site, probe = deploy(model=new_pack), embedding(old_pack, 1)
    unused = tiny_pack(tmp_path / "unused", dimension=32)

    assert [site.embed([picture(1)], aligned=True, model=m).model for m in (None, old_pack.id, old_pack.name)] == [
        new_pack.id,
        old_pack.id,
        old_pack.id,
    ]
    assert (
        site.verify_pair(probe, probe, model=old_pack.name).model
        == site.verify_pair(probe, probe, gallery="staff").model
    )
    for model in (str(tmp_path / "unused"), unused.id, "virtface-s1", ""):
        with pytest.raises(NotFound):
            site.embed([picture(1)], model=model)
    with pytest.raises(ModelMismatch):
        site.verify_pair(probe, probe, gallery="staff", model=new_pack.id)
