"""`virtface enroll`, as typed. To the tiny pack, each seed of a `picture` is another person."""

import csv
import json
import shutil
import struct
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import pytest

from tests.service.stored import check_consistent, everyone, everything, picture
from virtface_models.errors import VirtfaceError
from virtface_service.galleries.importing.plan import make_plan
from virtface_service.galleries.importing.sources import File, Source, open_source

PICTURES = ("--aligned", "--force")


@pytest.fixture
def virtface(run_virtface, tmp_path, old_pack, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VIRTFACE_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("VIRTFACE_MODEL", str(old_pack.weights.parent))
    return run_virtface


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def planned(names, listed=None, **options):
    files = [File(name, name, bytes) for name in names]
    if listed:
        files.append(File("list.csv", "list.csv", listed.encode))
    plan = make_plan(Source(Path("x.zip"), files), people_list=Path("list.csv") if listed else None, **options)
    return {person: [photo.name for photo in each.photos] for person, each in plan.people.items()}, plan.skipped


def test_an_export_goes_in_once_with_its_names_and_metadata(virtface, deploy, tmp_path, database_url):
    listed = "person;photo;name;site\n007;a.png;Zoë;berlin\n007;b.png;;\n010;C:\\hr\\photos\\c.png;Bo;\n=1;gone.png;;\n"
    photos = {f"export/photos/{name}.png": picture(seed) for seed, name in enumerate("abcd")}
    zipped("hr.zip", photos | {"export/people.csv": listed.encode("cp1252"), "__MACOSX/export/._a.png": b"x"})
    words = ("enroll", "staff", "hr.zip", "--list", "people.csv", *PICTURES)
    words += ("--database-url", database_url) if database_url else ()
    deployment = deploy(database_url=database_url)
    before = everything(deployment)

    status, output, _ = virtface(*words, "--dry-run")
    assert (status, "would make 007 (Zoë): photos 2, site=berlin" in output) == (0, True)
    assert everything(deployment) == before

    status, output, notes = virtface(*words, "--skipped", "skipped.csv")
    assert (status, "Photos: 3 enrolled, 0 there already, 2 skipped." in output) == (0, True)
    assert [(each.person, each.name, each.metadata, len(each.faces)) for each in everyone(deployment, "staff")] == [
        ("007", "Zoë", {"site": "berlin"}, 2),
        ("010", "Bo", {}, 1),
    ]
    rows = list(csv.reader((tmp_path / "skipped.csv").read_text("utf-8-sig").splitlines()))[1:]
    assert [row[:2] for row in rows] == [["people.csv, line 5", "'=1"], ["hr.zip/export/photos/d.png", ""]]
    audit = [json.loads(line) for line in notes.splitlines() if line.startswith("{")]
    assert [line["event"] for line in audit] == ["gallery_created", "faces_enrolled", "faces_enrolled"]
    assert ({line["command"] for line in audit}, "Zo" in notes) == ({"enroll"}, False)

    before = everything(deployment)
    assert "Photos: 0 enrolled, 3 there already" in virtface(*words)[1]
    assert everything(deployment) == before


def test_a_file_never_goes_to_a_person_by_a_guess():
    assert planned(["007.JPG", "007.png", "j.smith", "Dr. No.jpeg"], flat=True)[0] == {
        "007": ["007.JPG", "007.png"],
        "j.smith": ["j.smith"],
        "Dr. No": ["Dr. No.jpeg"],
    }
    listed = "person,photo\nada,ada/1.jpg\nbob,1.jpg\ncy,none.png\ndi,none.png\ned,ED"
    people, skipped = planned(["bob/1.jpg", "cy/1.jpg", "none.png", "ed.jpg"], listed)
    assert (people, [each.person for each in skipped]) == ({"ed": ["ed.jpg"]}, ["ada", "bob", "cy", "di", None, None])
    people, skipped = planned(["Ada L/1.jpg", "left/1.jpg"], "person,site\nada_l,x\nnew,y")
    assert (people, [each.person for each in skipped]) == ({"ada_l": ["Ada L/1.jpg"]}, ["left", "new"])
    for names, listed, flat, cause in (
        (["sales/1.jpg", "hr/1.jpg"], None, True, "would be one person"),
        (["1.jpg"], None, False, "--flat"),
        (["007.jpg"], "person,photo\n7,007.jpg", False, "leading zeros"),
        (["a.jpg", "b.jpg"], "person,photo,name\n1,a.jpg,Ada\n1,b.jpg,Bob", False, "line 2.*line 3"),
    ):
        with pytest.raises(VirtfaceError, match=cause):
            planned(names, listed, flat=flat)


def test_a_zip_gives_what_its_unpacked_folder_gives(tmp_path):
    bins = ("#recycle/gone/1.png", "@Recycle/gone/1.png", "tom/@eaDir/1.png/thumb.jpg", "$RECYCLE.BIN/S-1/1.png")
    for number, names in enumerate((["tom/photos/1.png"], ["tom/photos/a/1.png", "tom/photos/b/1.png"], ["tom/1.png"])):
        path = zipped(tmp_path / f"{number}.zip", dict.fromkeys([*names, *bins], b"x"))
        shutil.unpack_archive(path, tmp_path / str(number))
        for each in (path, tmp_path / str(number)):
            with open_source(each) as source:
                people = make_plan(source).people
            assert {person: [photo.name for photo in one.photos] for person, one in people.items()} == {"tom": names}
    with open_source(zipped(tmp_path / "all.zip", {"all/ada/1.png": b"", "all/bob/1.png": b""})) as source:
        assert list(make_plan(source).people) == ["ada", "bob"]


def test_one_persons_albums_in_a_zip_do_not_become_people(virtface, samples):
    one, same, other = ((samples / name).read_bytes() for name in ("s5/1.png", "s5/3.png", "s14/1.png"))
    words = ("enroll", "staff", "a.zip", "--model", "virtface-s2")
    zipped("a.zip", {"tom/2019/1.png": one, "tom/2020/1.png": same})
    assert "all seem to show one person" in virtface(*words)[2]
    zipped("a.zip", {"all/tom/1.png": one, "all/bob/1.png": other})
    assert "people 2, faces 2" in virtface(*words)[1]


def test_a_column_of_photos_is_never_taken_for_metadata():
    assert planned(["1.jpg", "2.jpg"], "person,Image\n1,2.jpg\n2,1.jpg", flat=True)[0] == {
        "1": ["2.jpg"],
        "2": ["1.jpg"],
    }
    for listed in ("person,Bild\n1,2.jpg\n2,1.jpg", "person,photo_id\n1,2\n2,1"):
        with pytest.raises(VirtfaceError, match="names the photos"):
            planned(["1.jpg", "2.jpg"], listed, flat=True)
    assert planned(["1.jpg", "2.jpg"], "person,floor\n1,2\n2,1", flat=True)[0] == {"1": ["1.jpg"], "2": ["2.jpg"]}


def test_a_list_sets_the_expiry_and_a_report_overwrites_only_an_earlier_one(virtface, deploy, database_url):
    zipped("a.zip", {"ada.png": picture(1), "bob.png": picture(2)})
    Path("hr.csv").write_text("person,Expires At\nada,2999-01-01T01:00+01:00\nbob,2001-01-01T00:00Z\n")
    words = ("enroll", "staff", "a.zip", "--flat", *PICTURES, "--database-url", database_url or "")
    assert "no earlier report" in virtface(*words, "--dry-run", "--skipped", "hr.csv")[2]
    for more in (["--dry-run"], []):
        assert (
            "bob.png: Their `expires_at` has passed"
            in virtface(*words, "--list", "hr.csv", "--skipped", "s.csv", *more)[1]
        )
    (ada,) = everyone(deploy(database_url=database_url), "staff")
    assert (ada.person, ada.expires_at.isoformat(), ada.metadata) == ("ada", "2999-01-01T00:00:00+00:00", {})
    with pytest.raises(VirtfaceError, match=r"line 2.*zone"):
        planned(["ada/1.png"], "person,expires_at\nada,31.1.2031")


def test_a_strangers_photo_is_skipped_even_if_it_comes_first(virtface, deploy, with_sface, samples, database_url):
    files = {"ada/0": "s14/1", "ada/1": "s5/1", "ada/2": "s5/3", "bob/1": "s1/1", "bob/2": "s8/1"}
    zipped("a.zip", {name: (samples / f"{sample}.png").read_bytes() for name, sample in files.items()})
    words = ("enroll", "staff", "a.zip", "--model", "sface", "--json", "--database-url", database_url or "")
    for more, counts in ((["--dry-run"], (2, 0)), ([], (2, 0)), ([], (0, 2))):
        report = json.loads(virtface(*words, *more)[1])
        assert [(each["path"], each["code"]) for each in report["skipped"]] == [
            (f"a.zip/{name}", "different_person") for name in ("ada/0", "bob/1", "bob/2")
        ]
        assert (report["enrolled"], report["already_there"]) == counts


def test_a_hostile_zip_does_no_harm(virtface, tmp_path):
    outside = ("../out/1.png", "/etc/1.png", "C:\\x\\1.png", "ada/../../1.png")
    files = {"ada/1.png": picture(1), "ada/dense": bytes(8 << 20), "ada/large": bytes(33 << 20)}
    path = zipped(tmp_path / "bad.zip", files | dict.fromkeys(outside, picture(2)))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("ada/bzip2", bytes(1 << 20), zipfile.ZIP_BZIP2)
        archive.writestr("ada/understated", bytes(40 << 20), zipfile.ZIP_DEFLATED)
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, 1000)
    path.write_bytes(data)

    tracemalloc.start()
    with open_source(path) as source:
        for file in source.files[1:]:
            with pytest.raises(VirtfaceError):
                file.read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20
    report = json.loads(virtface("enroll", "staff", path, *PICTURES, "--json")[1])
    assert (report["enrolled"], len(report["skipped"]), report["gallery"]["people"]) == (1, 8, 1)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["bad.zip", "data"]
    path.write_bytes(data[:-100])
    assert "whole zip" in virtface("enroll", "staff", path)[2]


@pytest.mark.parametrize(
    ("name", "stored", "given"), [("Zoë", "utf-8", None), ("Zoë", "cp850", None), ("Яна", "cp866", "cp866")]
)
def test_names_that_a_zip_does_not_mark_as_unicode(tmp_path, name, stored, given):
    raw = name.encode(stored)
    path = zipped(tmp_path / "a.zip", {f"{'Q' * len(raw)}\\1.png": b""})
    path.write_bytes(path.read_bytes().replace(b"Q" * len(raw), raw))
    with open_source(path, given) as source:
        assert list(make_plan(source).people) == [name]


@pytest.mark.slow
def test_departments_stop_the_import_before_anything_is_written(virtface, deploy, with_sface, photos, tmp_path):
    people = sorted(photos.iterdir())
    for person in people[:4]:
        (tmp_path / "hr/sales").mkdir(parents=True, exist_ok=True)
        shutil.copy(min(person.iterdir()), tmp_path / "hr/sales")
    shutil.copytree(people[4], tmp_path / "hr/ada")
    shutil.copy(min(people[5].iterdir()), tmp_path / "hr/ada")
    words = ("enroll", "staff", "hr", "--model", "sface", "--face", "center")
    status, _, notes = virtface(*words)
    assert (status, "photos of 'sales' seem to show many people" in notes) == (2, True)
    assert deploy().galleries.page().items == ()
    assert "9 enrolled" in virtface(*words, "--force")[1]


def test_unique_skips_a_person_and_replace_takes_all_of_their_photos_or_none(virtface, deploy, samples):
    ada, bob = ([(samples / f"{person}/{n}.png").read_bytes() for n in (1, 3)] for person in ("s5", "s14"))
    virtface("enroll", "staff", zipped("a.zip", {"ada/1.png": ada[0], "bob/1.png": bob[0]}), "--model", "virtface-s2")
    files = {"ada/2.png": ada[1], "bob/2.png": bob[1], "bob/3.png": b"cut", "cy/1.png": bob[0]}
    output = virtface("enroll", "staff", zipped("b.zip", files), "--unique", "--replace", "--json")[1]
    report = json.loads(output)
    assert [each["code"] for each in report["skipped"]] == ["unsupported_format", "invalid_request", "duplicate_face"]
    assert (report["enrolled"], [len(each.faces) for each in everyone(deploy(), "staff")]) == (1, [1, 1])


@pytest.mark.slow
def test_a_kill_half_way_loses_and_doubles_nothing(virtface, deploy):
    zipped("a.zip", {f"{n:03}.png": picture(n) for n in range(12)})
    Path("list.csv").write_text("person,name\n" + "".join(f"{n:03},No. {n}\n" for n in range(12)))
    words = ["enroll", "staff", "a.zip", "--flat", "--list", "list.csv", *PICTURES]
    script = (
        "import itertools, signal; from virtface_service import cli; "
        "from virtface_service.galleries.enrolment import enroller; "
        "writes = itertools.count(); enroller.check_wanted = lambda: next(writes) == 5 and signal.raise_signal(9); "
        "cli.main()"
    )
    assert subprocess.run([sys.executable, "-c", script, *words], capture_output=True).returncode == -9
    assert "7 enrolled, 5 there already" in virtface(*words)[1]
    deployment = deploy()
    assert [(each.name, len(each.faces)) for each in everyone(deployment, "staff")] == [
        (f"No. {n}", 1) for n in range(12)
    ]
    check_consistent(deployment)
