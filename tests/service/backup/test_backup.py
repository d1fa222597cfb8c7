import hashlib
import json
import stat
import tracemalloc
import zipfile

import numpy as np
import pytest
from sqlalchemy import update

from tests.service.races import once_before
from tests.service.stored import AS_IT_IS, check_consistent, embedding, everyone, everything, expire, picture
from virtface_models.errors import ConfirmationNeeded, InvalidRequest, NotFound, Unavailable
from virtface_service.backup import save
from virtface_service.backup.archive import MANIFEST, Archive
from virtface_service.backup.load import restore
from virtface_service.backup.save import backup
from virtface_service.store import change_log, face_rows, gallery_rows, person_rows, schema


def populate(deployment, pack):
    deployment.galleries.put("staff", {"fmr": 0.001, "fpir": 0.02})
    deployment.galleries.put("..\\é\n", {"store_crops": False})
    deployment.enroll("staff", "Zoë\u2028\n", [picture(1), embedding(pack, 2)], **AS_IT_IS)
    deployment.people.update("staff", "Zoë\u2028\n", {"name": "Z", "metadata": {"a": [1.5, None, "\0", 10**30]}})
    deployment.enroll("staff", "bob", [picture(3)], **AS_IT_IS)
    deployment.people.delete_face(
        "staff", "faceless", deployment.enroll("staff", "faceless", [picture(4)], **AS_IT_IS).faces[0].id
    )
    deployment.keys.revoke(deployment.keys.create(name="old", scope="read")[0].id)
    with deployment.database.writing() as connection:
        gallery_rows.change(connection, gallery_rows.find(connection, "staff"), protected=True)
        gallery_rows.change(connection, gallery_rows.find(connection, "..\\é\n"), require_liveness=True)
        connection.execute(update(schema.api_keys).values(expires_at="2040-01-01T00:00:00Z"))
    return deployment.keys.create(name="door", scope="match", gallery="staff")[1]


def safeguards(deployment):
    rows = everything(deployment)
    settings = {row.name: (row.require_liveness, row.protected) for row in rows["galleries"]}
    return settings, {row.name: row.expires_at for row in rows["api_keys"]}


def as_users_see_it(deployment):
    people = everyone(deployment, "staff")
    crops = [
        deployment.people.face_image("staff", p.person, face.id) for p in people for face in p.faces if face.has_crop
    ]
    answer = deployment.identify("staff", picture(1), aligned=True).to_json()
    return deployment.galleries.page(), people, crops, answer, deployment.keys.list()


def restore_from(deployment, file, **options):
    with Archive(file) as archive:
        restore(deployment, archive, **options)


@pytest.fixture
def source(deploy, old_pack, tmp_path):
    deployment = deploy(data_dir=tmp_path / "source")
    deployment.secret = populate(deployment, old_pack)
    return deployment


@pytest.fixture
def file(source, tmp_path):
    backup(source, tmp_path / "faces.zip")
    return tmp_path / "faces.zip"


def rewritten(file, change, *, rehash=False):
    """A valid ZIP file whose members `change` has edited."""
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    if rehash:
        hashes = {name: hashlib.sha256(data).hexdigest() for name, data in members.items() if name != MANIFEST}
        members[MANIFEST] = json.dumps(json.loads(members[MANIFEST]) | {"sha256": hashes})
    with zipfile.ZipFile(file.with_name("edited.zip"), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.with_name("edited.zip")


def test_everything_survives_the_way_to_postgresql_and_back(deploy, postgres, source, file, tmp_path, old_pack):
    middle = deploy(data_dir=tmp_path / "middle", database_url=postgres.new_database(), model=None)
    restore_from(middle, file)
    backup(middle, file)
    end = deploy(data_dir=tmp_path / "end", model=None)
    restore_from(end, file)

    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    for copy in (middle, end):
        assert as_users_see_it(copy) == as_users_see_it(source)
        assert safeguards(copy) == (
            {"staff": (False, True), "..\\é\n": (True, False)},
            {"old": "2040-01-01T00:00:00Z", "door": None},
        )
        assert copy.keys.authenticate(source.secret).name == "door"
        assert copy.engine.pack.id == old_pack.id
        assert not copy.enroll("staff", "bob", [picture(3)], **AS_IT_IS).faces[0].created
        copy.enroll("staff", "new", [picture(5)], **AS_IT_IS)
        check_consistent(copy)


def test_a_backup_is_of_one_moment_while_others_write(deploy, deployment, database_url, old_pack, tmp_path):
    populate(deployment, old_pack)
    before, server = as_users_see_it(deployment), deploy(database_url=database_url)

    def write():
        server.people.delete("staff", "bob")
        server.enroll("staff", "late", [picture(9)], **AS_IT_IS)

    with once_before(face_rows, "crops_of", write):
        backup(deployment, tmp_path / "faces.zip")
    copy = deploy(data_dir=tmp_path / "copy")
    restore_from(copy, tmp_path / "faces.zip")

    assert as_users_see_it(copy) == before != as_users_see_it(server)


def test_a_gallery_is_replaced_only_on_request_and_revoked_keys_stay_revoked(
    deploy, deployment, database_url, source, file
):
    restore_from(deployment, file)
    server = deploy(database_url=database_url)
    server.people.delete("staff", "bob")
    server.enroll("staff", "late", [picture(9)], **AS_IT_IS)
    server.keys.revoke(source.secret)
    before = everything(deployment)
    with pytest.raises(InvalidRequest, match="--replace"):
        restore_from(deployment, file)
    assert everything(deployment) == before

    restore_from(deployment, file, replace=True)
    assert as_users_see_it(server)[:4] == as_users_see_it(source)[:4]
    assert server.keys.authenticate(source.secret) is None
    check_consistent(server)


def test_the_command_says_who_is_lost_and_who_comes_back_and_keeps_the_safeguards(
    deployment, database_url, source, file, run_virtface
):
    expire(source, "staff", "faceless")
    backup(source, file)
    restore_from(deployment, file)
    deployment.people.delete("staff", "bob")
    deployment.enroll("staff", "late", [picture(9)], **AS_IT_IS)
    deployment.galleries.put("staff", {"unique": True, "retention_days": 30, "fmr": 0.01})
    words = ("restore", file, "--replace", "--data-dir", deployment.folder.path, "--database-url", database_url or "")
    before = everything(deployment)
    for more, expected in ((["--dry-run"], 0), ([], 2)):
        status, output, _ = run_virtface(*words, *more)
        assert (status, everything(deployment)) == (expected, before)
        assert "staff: lost: late\nstaff: comes back: bob\nstaff: fmr goes from 0.01 to 0.001\n" in output
    assert json.loads(run_virtface(*words, "--yes", "--json")[1])["people"] == 2
    staff = deployment.galleries.get("staff")
    assert (staff.people, staff.protected, staff.unique, staff.retention_days, staff.fmr) == (2, True, True, 30, 0.001)


def test_a_backup_after_the_data_was_lost_spares_the_good_archive(deployment, file):
    good = file.read_bytes()
    deployment.keys.create(name="first start", scope="admin")
    for made_again in ([], ["staff", "..\\é\n"]):
        for name in made_again:
            deployment.galleries.put(name, {})
        with pytest.raises(ConfirmationNeeded, match=r"'staff' \(people 3\).*--yes"):
            backup(deployment, file)
        assert file.read_bytes() == good
    backup(deployment, file, confirmed=True)
    assert backup(deployment, file).summary()["people"] == 0


def test_format_1_restores_whole_and_switches_no_safeguard_off(deploy, source, file, tmp_path):
    def as_format_1(members):
        contents = json.loads(members[MANIFEST]) | {"format_version": 1}
        for gallery in contents["galleries"]:
            del gallery["require_liveness"], gallery["protected"]
            members[gallery["file"]] = members[gallery["file"]].replace(b',"continued":false', b"")
        for key in contents["keys"]:
            del key["expires_at"]
        members[MANIFEST] = json.dumps(contents)

    old, copy, before = (
        rewritten(file, as_format_1, rehash=True),
        deploy(data_dir=tmp_path / "copy"),
        safeguards(source),
    )
    restore_from(copy, old)
    assert as_users_see_it(copy)[1:4] == as_users_see_it(source)[1:4]
    assert set(safeguards(copy)[0].values()) == {(False, False)}
    restore_from(source, old, replace=True)
    assert safeguards(source) == before


@pytest.mark.slow
def test_memory_does_not_grow_with_one_persons_faces(deploy, old_pack, tmp_path):
    source, copy, crop = deploy(), deploy(data_dir=tmp_path / "copy"), bytes(10_000)
    source.galleries.put("staff", {})
    with source.database.writing() as connection:
        gallery = gallery_rows.find(connection, "staff")
        person_rows.add(connection, gallery.id, [person_rows.PersonRow(n, f"p{n}") for n in (1, 2, 3)])
        faces = [face_rows.FaceRow(n, 3 if n == 100 else 2, f"{n}", {"n": n}, True) for n in range(4, 5005)]
        face_rows.add(connection, gallery, [(f, embedding(old_pack, f.number).vector, crop) for f in faces])
        change_log.start_afresh(connection, gallery, people=3, faces=5001, last_number=5004)
    tracemalloc.start()
    try:
        backup(source, tmp_path / "faces.zip")
        restore_from(copy, tmp_path / "faces.zip")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    def ids_by_person(deployment):
        rows = everything(deployment)
        people = {row.number: row.person for row in rows["people"]}
        vectors = {row.number: row.vector for row in rows["embeddings"]}
        return {row.id: (people[row.person_number], row.found, vectors[row.number]) for row in rows["faces"]}

    assert peak < 5000 * len(crop) / 3
    assert ids_by_person(copy) == ids_by_person(source)
    check_consistent(copy)


def test_any_cut_or_flipped_byte_is_refused_or_harmless(file):
    data, damaged = file.read_bytes(), file.with_name("damaged.zip")
    with Archive(file) as archive:
        expected = archive.contents, [list(archive.people(gallery)) for gallery in archive.contents.galleries]
    places = [
        *range(0, 60, 3),
        *range(len(data) - 500, len(data), 2),
        *np.random.default_rng(0).integers(0, len(data), 40),
    ]
    refused = 0
    with damaged.open("wb", buffering=0) as target:
        target.write(data)
        for place in places:
            target.seek(place), target.write(bytes([data[place] ^ 0x49]))
            try:
                with Archive(damaged) as archive:
                    assert (archive.contents, [list(archive.people(g)) for g in archive.contents.galleries]) == expected
            except InvalidRequest:
                refused += 1
            target.seek(place), target.write(data[place : place + 1])
        for length in (len(data) - 1, len(data) // 2, 0):
            target.truncate(length)
            with pytest.raises(InvalidRequest, match="Nothing was restored"):
                Archive(damaged)
    assert refused > len(places) / 2


def test_an_edited_or_newer_archive_is_refused(file):
    def edit(name, old, new):
        return lambda members: members.update({name: members[name].replace(old, new)})

    for change, cause in (
        (edit("galleries/2.jsonl", b'"bob"', b'"eve"'), "does not have its hash"),
        (lambda members: members.pop("galleries/2.jsonl"), "galleries/2.jsonl"),
        (edit(MANIFEST, b'"format_version": 2', b'"format_version": 3'), "Upgrade virtface"),
    ):
        with pytest.raises(InvalidRequest, match=cause):
            Archive(rewritten(file, change))


def test_a_fault_found_late_in_a_restore_changes_nothing(deployment, file):
    deployment.galleries.put("staff", {})
    deployment.enroll("staff", "precious", [picture(7)], **AS_IT_IS)
    before = everything(deployment)
    for edit in (
        lambda lines: lines.replace(b'"embedding":"', b'"embedding":"AAAA'),
        lambda lines: lines.replace(b'"faceless"', b'"bob"'),
        lambda lines: lines.partition(b"\n")[2],
        lambda lines: lines + b"{}\n",
    ):
        edited = rewritten(
            file, lambda m, edit=edit: m.update({"galleries/2.jsonl": edit(m["galleries/2.jsonl"])}), rehash=True
        )
        with pytest.raises(InvalidRequest, match="damaged"):
            restore_from(deployment, edited, replace=True)
        assert everything(deployment) == before


def test_a_backup_never_destroys_another_file_or_the_last_good_one(deploy, source, file, tmp_path, monkeypatch):
    good, notes = file.read_bytes(), tmp_path / "notes.txt"
    notes.write_text("mine")
    with pytest.raises(InvalidRequest, match="not replaced"):
        backup(source, notes)
    with pytest.raises(NotFound, match="--data-dir"):
        backup(deploy(data_dir=tmp_path / "mistyped"), file)

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(save.os, "fsync", full)
    with pytest.raises(Unavailable, match="No space"):
        backup(source, file)
    assert (file.read_bytes(), notes.read_text(), list(tmp_path.glob(".*"))) == (good, "mine", [])
