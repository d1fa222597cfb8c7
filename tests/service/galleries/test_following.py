"""Each process's index follows the database, whatever another process does to it."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from tests.service.galleries.importing.folders import enroll_folder
from tests.service.races import once_before
from tests.service.stored import AS_IT_IS, check_consistent, embedding, everything, picture
from virtface_models.errors import NotFound
from virtface_service.galleries.base import indexes
from virtface_service.index import FaceIndex
from virtface_service.store import change_log, face_rows, gallery_rows


@pytest.fixture
def other(deploy, database_url, deployment):
    deployment.galleries.put("staff", {})
    return deploy(database_url=database_url)


def named(deployment, probe):
    match = deployment.identify("staff", probe, threshold=0.99).faces[0].match
    return match and match.person


def test_a_write_is_followed_without_reading_the_gallery_again(deployment, other, old_pack, monkeypatch):
    assert named(other, embedding(old_pack, 1)) is None
    deployment.enroll("staff", "ada", [embedding(old_pack, 1)])
    monkeypatch.delattr(face_rows, "vectors_after")

    assert named(other, embedding(old_pack, 1)) == "ada"
    deployment.people.delete("staff", "ada")
    assert named(other, embedding(old_pack, 1)) is None
    check_consistent(other)


@pytest.mark.parametrize("replaced", [False, True])
def test_a_gallery_deleted_elsewhere_is_wiped_at_the_next_search(deployment, other, old_pack, replaced):
    deployment.enroll("staff", "ada", [embedding(old_pack, 1)])
    with other.database.reading() as connection:
        gallery = gallery_rows.find(connection, "staff")
    index = other.indexes.of(gallery, old_pack.dimension)
    assert len(index) == 1
    deployment.galleries.delete("staff", confirm="staff")
    if replaced:
        deployment.galleries.put("staff", {})
    with suppress(NotFound):
        named(other, embedding(old_pack, 1))
    assert len(index) == 0


def test_the_log_is_bounded_and_a_process_left_behind_reads_anew(deployment, other, old_pack, monkeypatch):
    monkeypatch.setattr(change_log, "KEPT", 2)
    monkeypatch.setattr(change_log, "TRIM_EVERY", 1)
    deployment.enroll("staff", "ada", [embedding(old_pack, 0)])
    assert named(other, embedding(old_pack, 0)) == "ada"
    deployment.people.delete("staff", "ada")
    for seed in range(1, 6):
        deployment.enroll("staff", f"p{seed}", [embedding(old_pack, seed)])

    assert len(everything(deployment)["changes"]) == 3
    assert [named(other, embedding(old_pack, seed)) for seed in (0, 1, 5)] == [None, "p1", "p5"]
    check_consistent(other)


def test_a_gallery_made_again_under_its_name_starts_empty(deployment, other, old_pack):
    deployment.enroll("staff", "ada", [embedding(old_pack, 1)])
    assert named(other, embedding(old_pack, 1)) == "ada"
    deployment.galleries.delete("staff", confirm="staff")
    with pytest.raises(NotFound):
        named(other, embedding(old_pack, 1))
    deployment.galleries.put("staff", {})
    deployment.enroll("staff", "bob", [embedding(old_pack, 2)])

    assert [named(other, embedding(old_pack, seed)) for seed in (1, 2)] == [None, "bob"]


def test_a_database_put_back_in_time_is_believed_over_the_index(deploy, old_pack):
    """As after a failover: the same revision and face number come again, with another face."""
    server, writer = deploy(), deploy()
    server.galleries.put("staff", {})
    with closing(sqlite3.connect(server.folder.database)) as live, closing(sqlite3.connect(":memory:")) as earlier:
        live.backup(earlier)
        server.enroll("staff", "lost", [embedding(old_pack, 1)])
        assert named(server, embedding(old_pack, 1)) == "lost"
        earlier.backup(live)
    writer.enroll("staff", "bob", [embedding(old_pack, 2)])
    writer.enroll("staff", "eve", [embedding(old_pack, 3)])

    assert [named(server, embedding(old_pack, seed)) for seed in (1, 2, 3)] == [None, "bob", "eve"]
    (hits,) = server.indexes.of(everything(server)["galleries"][0], 128).search(embedding(old_pack, 2).vector[None], 1)
    assert hits[0].similarity == pytest.approx(1)


def test_a_face_deleted_during_a_search_is_not_answered(deployment, other, old_pack):
    for seed, person in enumerate(["ada", "bob"]):
        deployment.enroll("staff", person, [embedding(old_pack, seed)])
    with once_before(FaceIndex, "search_part", lambda: other.people.delete("staff", "ada")):
        (face,) = deployment.identify("staff", embedding(old_pack, 0), top_k=1).faces
    assert (face.match, [candidate.person for candidate in face.candidates]) == (None, ["bob"])


def test_writes_while_an_index_loads_are_not_missed(deployment, other, old_pack, monkeypatch):
    for seed in range(4):
        deployment.enroll("staff", f"p{seed}", [embedding(old_pack, seed)])

    def write():
        deployment.people.delete("staff", "p0")
        deployment.people.delete("staff", "p3")
        deployment.enroll("staff", "late", [embedding(old_pack, 9)])

    monkeypatch.setattr(indexes, "LOAD_BATCH", 2)
    with once_before(FaceIndex, "add", write):
        other.warm_up()
    check_consistent(other)


def test_a_retry_that_races_with_a_deletion_stores_the_face_again(deployment, other):
    deployment.enroll("staff", "ada", [picture(1)], **AS_IT_IS)
    with once_before(deployment.enroller, "store", lambda: other.people.delete("staff", "ada")):
        (face,) = deployment.enroll("staff", "ada", [picture(1)], **AS_IT_IS).faces
    assert [stored.id for stored in other.people.get("staff", "ada").faces] == [face.id]


def test_one_photo_sent_many_times_at_once_is_stored_once(deployment, other):
    def enrol(through):
        return through.enroll("staff", "ada", [picture(1)], **AS_IT_IS).faces[0]

    with ThreadPoolExecutor(8) as pool:
        faces = list(pool.map(enrol, [deployment, other] * 4))
    assert (len({face.id for face in faces}), sum(face.created for face in faces)) == (1, 1)
    check_consistent(other)


@pytest.mark.parametrize("change", ["deletion", "move"])
def test_a_folders_enrolment_starts_a_batch_again_when_the_gallery_changes(deploy, new_pack, tmp_path, change):
    (tmp_path / "people/ada").mkdir(parents=True)
    for seed in (1, 2):
        (tmp_path / f"people/ada/{seed}.png").write_bytes(picture(seed))
    site, other = deploy(), deploy(model=new_pack)
    site.galleries.put("staff", {})
    site.enroll("staff", "ada", [picture(1)], **AS_IT_IS)
    race = other.reembed if change == "move" else lambda: other.people.delete("staff", "ada")

    with once_before(site.enroller, "store", race):
        report = enroll_folder(site, "staff", tmp_path / "people", **AS_IT_IS)
    assert (report.enrolled, report.already_there) == ((1, 1) if change == "move" else (2, 0))
    assert site.galleries.get("staff").faces == 2
    check_consistent(other)


def test_a_race_that_never_happens_fails_its_test():
    with pytest.raises(AssertionError, match="no race"), once_before(FaceIndex, "search_part", print):
        pass
