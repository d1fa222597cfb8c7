"""Faces that an earlier release enrolled are assessed anew, in the third migration and on a restore."""

import io
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image, ImageFilter
from sqlalchemy import select, text, update

from tests.service.stored import AS_IT_IS, bytes_in, check_consistent, embedding, everything, picture
from virtface_models.pipeline.align import TEMPLATE
from virtface_service.backup.archive import Archive
from virtface_service.backup.load import restore
from virtface_service.backup.save import backup
from virtface_service.store import face_rows, gallery_rows, schema
from virtface_service.store.backfill import backfill
from virtface_service.store.erasure import erase

FACES = schema.faces
SIX_WARNINGS = {
    "small": "The face is only 30 pixels wide. Move closer, or send a larger photo.",
    "blurred": "The face is blurred. Hold the camera still and focus on the face.",
    "dark": "The face is too dark. Add light from the front.",
    "bright": "The face is washed out. Use less light, or no flash.",
    "turned": "The head is turned to the side. Look at the camera.",
    "tipped": "The head is tipped up or down. Hold the camera at eye level.",
}


def blurred(path):
    file = io.BytesIO()
    Image.open(path).filter(ImageFilter.GaussianBlur(2.5)).save(file, "PNG")
    return file.getvalue()


def found_of(deployment):
    return {row.id: json.loads(row.found) for row in everything(deployment)["faces"] if row.found}


def as_carried_over(deployment, defects=None, **quality):
    """As 0.2.0 left the faces. Rows are written anew, so that the test itself leaves no copies behind."""
    with deployment.database.writing() as connection:
        for row in connection.execute(select(FACES).where(FACES.c.found != "{}")).all():
            found = json.loads(row.found)
            del found["defects"], found["assessment"], found["quality"]["flags"]
            found |= {"defects": defects} if defects else {}
            found["quality"] |= quality
            erase(connection, FACES, row.gallery_id, FACES.c.number == row.number)
            fields = row._asdict() | {"found": json.dumps(found)}
            del fields["position"]
            connection.execute(FACES.insert(), fields)
        connection.execute(text("UPDATE alembic_version SET version_num = '0002'"))


@pytest.fixture(params=["migration", "restore"])
def upgrade(request, deploy, database_url, tmp_path):
    def upgraded(earlier):
        if request.param == "restore":
            backup(earlier, tmp_path / "faces.zip")
            with Archive(tmp_path / "faces.zip") as archive:
                restore(earlier, archive, replace=True)
            return earlier
        earlier.close()
        return deploy(database_url=database_url, model=earlier.packs.own()[0])

    return upgraded


def test_earlier_faces_are_judged_and_reviewed_as_new_ones(deploy, database_url, upgrade, samples):
    earlier = deploy(database_url=database_url, model="virtface-s1")
    earlier.galleries.put("staff", {})
    for n in range(1, 5):
        earlier.enroll("staff", f"p{n}", [blurred(samples / f"s{n}/1.png")], force=True)
    before = found_of(earlier)
    for n in (1, 2):
        earlier.enroll("staff", f"noise{n}", [picture(1, n)], **AS_IT_IS)
    as_carried_over(earlier, usable=True, warnings=[])  # That release saw nothing wrong with noise.

    deployment = upgrade(earlier)
    after, review = found_of(deployment), deployment.reviewer.review("staff")
    for face, found in before.items():
        assert after[face]["defects"][:14] == found["defects"][:14] != "0" * 14
        assert after[face]["quality"] == found["quality"]
    assert (review.duplicates, review.false_matches) == ((), 0)
    poor = {each.face.person: each.flags[0].code for each in review.poor}
    assert poor == {"noise1": "doubtful_face", "noise2": "doubtful_face"} | {f"p{n}": "blurred" for n in range(1, 5)}
    assert not any(found["quality"]["usable"] for face, found in after.items() if face not in before)
    check_consistent(deployment)


def test_faces_without_a_sound_crop_gain_their_flags_and_lose_nothing(deployment, upgrade, old_pack):
    for name, settings in (("staff", {}), ("cropless", {"store_crops": False})):
        deployment.galleries.put(name, settings)
        deployment.enroll(name, "ada", [picture(1)], **AS_IT_IS)
    deployment.enroll("staff", "bare", [embedding(old_pack, 1)])
    as_carried_over(deployment, warnings=list(SIX_WARNINGS.values()))
    with deployment.database.writing() as connection:
        connection.execute(update(schema.crops), {"png": picture(1)[:100]})
    expected = found_of(deployment)
    for found in filter(None, expected.values()):
        found["quality"]["flags"] = [{"code": code, "detail": detail} for code, detail in SIX_WARNINGS.items()]
    assert found_of(upgrade(deployment)) == expected


def test_nobody_stays_barred_by_an_earlier_verdict(deploy, database_url, upgrade, samples):
    earlier = deploy(database_url=database_url, model="virtface-s1")
    earlier.galleries.put("staff", {})
    earlier.enroll("staff", "ada", [(samples / "s1/1.png").read_bytes()])
    before, doubt = found_of(earlier), {"code": "doubtful_face", "detail": "No face."}
    as_carried_over(earlier, "0000000000ff0000", usable=False, warnings=["No face."], flags=[doubt])
    deployment = upgrade(earlier)
    assert [found["quality"] for found in found_of(deployment).values()] == [f["quality"] for f in before.values()]
    assert deployment.matcher.verify("staff", "ada", (samples / "s1/1.png").read_bytes()).match


def test_newer_faces_are_left_alone(deployment):
    deployment.galleries.put("staff", {})
    deployment.enroll("staff", "ada", [picture(1)], **AS_IT_IS)
    ((face, found),) = found_of(deployment).items()
    marked = found | {"defects": "0102030405060708"}
    with deployment.database.writing() as connection:
        connection.execute(update(FACES), {"found": json.dumps(marked)})
        backfill(connection, gallery_rows.ids(connection, deleted=False))
    assert found_of(deployment)[face] == marked


@pytest.fixture
def many(deployment, old_pack):
    """Several batches of earlier faces, whose digests can be looked for on disk."""
    deployment.galleries.put("staff", {})
    found = {
        "landmarks": [(p.real, p.imag) for p in TEMPLATE],
        "confidence": 1,
        "quality": {"size": 112, "warnings": []},
    }
    vector = embedding(old_pack, 0).vector
    faces = [(face_rows.FaceRow(n, 0, f"secret-{n:04}", found, True), vector, picture(1)) for n in range(1, 701)]
    with deployment.database.writing() as connection:
        face_rows.add(connection, gallery_rows.find(connection, "staff"), faces)
        connection.execute(text("UPDATE alembic_version SET version_num = '0002'"))
    return deployment


@pytest.mark.slow
def test_a_killed_upgrade_changes_nothing_and_the_next_leaves_every_face_erasable(many, deploy, database_url):
    before = everything(many)
    killed_in_the_third_batch = """if True:
        import os, pathlib, signal, sys
        from sqlalchemy import Engine, event
        from virtface_service.store.database import Database
        inserts = set()
        @event.listens_for(Engine, "after_execute")
        def count(_, statement, rows, *rest):
            if str(statement).startswith("INSERT INTO faces"):
                inserts.add(rows[0]["number"])
            if len(inserts) == 3:
                os.kill(os.getpid(), signal.SIGKILL)
        Database(sys.argv[1], pathlib.Path(sys.argv[2]))"""
    words = [sys.executable, "-c", killed_in_the_third_batch, database_url or "", many.folder.database]
    assert subprocess.run(words).returncode == -9
    assert everything(many) == before

    with ThreadPoolExecutor(3) as pool:  # Replicas start together.
        upgraded, *_ = pool.map(lambda _: deploy(database_url=database_url), range(3))
    assert ["defects" in found for found in found_of(upgraded).values()] == [True] * 700
    with upgraded.database.writing() as connection:
        face_rows.remove(connection, gallery_rows.find(connection, "staff").id, range(701))
    upgraded.database.flush_erasures()
    assert b"secret-" not in bytes_in(upgraded.folder.path, "virtface.db*")


@pytest.mark.slow
@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_an_upgrade_outwaits_a_writer_and_brings_back_no_erased_face(many, deploy, database_url, caplog):
    with ThreadPoolExecutor(1) as pool, many.database.writing() as connection:
        face_rows.remove(connection, gallery_rows.find(connection, "staff", lock=True).id, range(2, 701))
        starting = pool.submit(deploy, database_url=database_url, timeout=2)
        while "Waiting to upgrade" not in caplog.text and not starting.done():
            time.sleep(0.05)
    assert ["defects" in found for found in found_of(starting.result()).values()] == [True]
