"""After a deletion, a byte search of the data folder finds nothing of what was deleted."""

import hashlib
import re
import sqlite3
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from sqlalchemy import select

from tests.service.live import wait_until
from tests.service.stored import AS_IT_IS, bytes_in, check_consistent, everything, fill_gallery, picture
from virtface_models.errors import NotFound, Unavailable
from virtface_service.store import face_rows, gallery_rows, person_rows, reclaim, schema
from virtface_service.store.erasure import erase


def enrol(deployment, gallery, seed):
    """Enrols someone, and returns what identifies them: first the face's traces, then the person's."""
    person = f"employee-{seed}-id"
    deployment.galleries.put(gallery, {})
    face = deployment.enroll(gallery, person, [picture(seed)], **AS_IT_IS).faces[0]
    deployment.people.update(gallery, person, {"name": f"maiden-name-{seed}-"})
    deployment.people.update(gallery, person, {"name": f"Married-Name-{seed}-", "metadata": {"a": f"badge-{seed}-"}})
    png = deployment.people.face_image(gallery, person, face.id)[0]
    vector = everything(deployment)["embeddings"][-1].vector
    of_face = [face.id.encode(), hashlib.sha256(picture(seed)).hexdigest().encode(), vector, png[100:164], png[-80:-16]]
    return of_face, [t.encode() for t in (person, f"Married-Name-{seed}-", f"married-name-{seed}-", f"badge-{seed}-")]


MARKS = (b"person", b"digest", b"vector", b"crop")


def store_marked(connection, gallery, numbers, random):
    """Rows of many sizes, each of which holds its kind and its number."""
    ids = [f"{random.bytes(random.integers(2, 9)).hex()}@person{n:05d}" for n in numbers]
    person_rows.add(connection, gallery.id, list(map(person_rows.PersonRow, numbers, ids)))
    faces = [
        (
            face_rows.FaceRow(n, n, f"@digest{n:05d}", {}, True),
            np.frombuffer((b"@vector%05d" % n).ljust(512, b"x"), "<f4"),
            b"@crop%05d" % n + bytes(int(random.integers(500, 6000))),
        )
        for n in numbers
    ]
    face_rows.add(connection, gallery, faces)


def erase_marked(connection, gallery, numbers):
    face_rows.remove(connection, gallery.id, numbers)
    erase(connection, schema.people, gallery.id, schema.people.c.number.in_(numbers))


def marks_on_disk(deployment):
    data = bytes_in(deployment.folder.path)
    return {kind: set(map(int, re.findall(b"@" + kind + rb"(\d{5})", data))) for kind in MARKS}


def found(deployment, traces):
    data = bytes_in(deployment.folder.path)
    return [trace in data for trace in traces]


@pytest.mark.parametrize("what", ["face", "person", "gallery"])
def test_nothing_deleted_stays_on_disk_while_the_database_is_open(deploy, what):
    deployment, other_process = deploy(), deploy()
    bystander = enrol(deployment, "guests" if what == "gallery" else "night-shift", 1)
    of_face, of_person = enrol(deployment, "night-shift", 2)
    other_process.identify("night-shift", picture(2), aligned=True)
    assert all(found(deployment, [*of_face, *of_person, b"night-shift"]))

    if what == "face":
        deployment.people.delete_face("night-shift", "employee-2-id", of_face[0].decode())
    elif what == "person":
        deployment.people.delete("night-shift", "employee-2-id")
    else:
        deployment.galleries.delete("night-shift", confirm="night-shift")

    gone = {"face": of_face, "person": of_face + of_person, "gallery": [*of_face, *of_person, b"night-shift"]}[what]
    assert not any(found(deployment, [*gone, b"maiden-name-2-"]))
    assert all(found(deployment, bystander[0] + bystander[1]))
    check_consistent(other_process)


def test_no_stale_copy_survives_thousands_of_enrolments_and_deletions(deploy):
    """With plain DELETE, or with ids in an index, SQLite keeps a few copies in rebalanced pages."""
    deployment, random = deploy(), np.random.default_rng(0)
    deployment.galleries.put("staff", {})
    live = []
    with deployment.database.writing() as connection:
        gallery = gallery_rows.find(connection, "staff")
        for start in range(1, 6000, 200):
            numbers = range(start, start + 200)
            store_marked(connection, gallery, numbers, random)
            leaving, live = np.split(random.permutation([*live, *numbers]), [50 if start < 4000 else 350])
            erase_marked(connection, gallery, leaving.tolist())
    deployment.database.flush_erasures()

    assert marks_on_disk(deployment) == {key: set(live.tolist()) for key in MARKS}


def test_the_file_stops_growing_and_reusing_its_space_leaves_no_stale_copy(deploy):
    """Some people stay for long, so that their rows are moved, and are then deleted."""
    deployment, random = deploy(), np.random.default_rng(0)
    deployment.galleries.put("staff", {})
    live, sizes = [], []
    for start in range(1, 4500, 100):
        numbers = range(start, start + 100)
        leaving, live = np.split(random.permutation([*live, *numbers]), [100 if start > 600 else 0])
        with deployment.database.writing() as connection:
            gallery = gallery_rows.change(connection, gallery_rows.find(connection, "staff"), people=600, faces=600)
            store_marked(connection, gallery, numbers, random)
            erase_marked(connection, gallery, leaving.tolist())
        deployment.database.flush_erasures()
        sizes.append(deployment.folder.database.stat().st_size)

    assert sizes[-1] - sizes[-12] < (sizes[20] - sizes[10]) / 10
    assert marks_on_disk(deployment) == {key: set(live.tolist()) for key in MARKS}
    rows = everything(deployment)
    for table, column in {"people": "person", "faces": "digest", "embeddings": "vector", "crops": "png"}.items():
        kept = {row.number: row._mapping[column] for row in rows[table] if row.gallery_id}
        assert sorted(kept) == sorted(live)
        assert all(f"{number:05d}" in str(value) for number, value in kept.items())


def test_a_sweep_never_leaves_a_second_copy_of_a_live_row(deploy):
    """Such a copy would outlive the row's erasure, until later sweeps happened to free its page."""
    deployment, random = deploy(), np.random.default_rng(0)
    deployment.close()
    with closing(sqlite3.connect(deployment.folder.database, isolation_level=None)) as connection:
        connection.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA secure_delete=ON; BEGIN")
        rows = [(n, b"@crop%05d" % n + bytes(int(random.integers(0, 200)))) for n in range(4000)]
        connection.executemany("INSERT INTO crops (gallery_id, number, png) VALUES (1, ?, ?)", rows)
        connection.execute("UPDATE crops SET gallery_id = NULL, number = NULL, png = NULL WHERE number % 4")
        connection.commit()
        for _ in range(16):
            reclaim.sweep(connection, schema.crops)
            copies = Counter(map(int, re.findall(rb"@crop(\d{5})", bytes_in(deployment.folder.path))))
            assert copies == Counter(range(0, 4000, 4))


def test_a_long_reader_only_delays_the_erasure(deploy):
    deployment = deploy()
    of_face, of_person = enrol(deployment, "staff", 1)
    with deploy().database.reading() as backup:
        backup.execute(select(schema.people)).all()
        deployment.people.delete("staff", "employee-1-id")
        assert any(found(deployment, of_person))
        deployment.enroll("staff", "bob", [picture(2)], **AS_IT_IS)

    wait_until(lambda: not any(found(deployment, of_face + of_person)))


def test_the_old_models_embeddings_are_erased_by_a_move(deploy, new_pack):
    deployment = deploy()
    old_vector = enrol(deployment, "staff", 1)[0][2]
    deploy(model=new_pack).reembed()
    assert found(deployment, [old_vector]) == [False]


@pytest.mark.parametrize("finished_by", ["restart", "retry"])
def test_a_gallery_deletion_that_was_cut_short_is_finished(deploy, deployment, database_url, monkeypatch, finished_by):
    fill_gallery(deployment, "staff", np.tile(np.eye(128, dtype=np.float32), (10, 1)))
    purge_some, calls = gallery_rows.purge_some, []

    def fail_after_one(connection, gallery_id):
        if calls:
            raise Unavailable("The disk is full.")
        calls.append(gallery_id)
        return purge_some(connection, gallery_id)

    monkeypatch.setattr(gallery_rows, "purge_some", fail_after_one)
    with pytest.raises(Unavailable):
        deployment.galleries.delete("staff", confirm="staff")
    monkeypatch.undo()
    assert deployment.galleries.page().items == ()

    if finished_by == "restart":
        deploy(database_url=database_url).warm_up()
    else:
        with pytest.raises(NotFound):
            deployment.galleries.delete("staff", confirm="staff")
    rows = everything(deployment)
    assert rows["galleries"] == rows["changes"] == []
    assert not any(any(row[1:]) for table in ("people", "faces", "embeddings", "crops") for row in rows[table])
