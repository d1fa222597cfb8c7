"""Pair lists, group files and labelled folders, as people save them."""

import os
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from virtface_models.errors import InvalidRequest, NotFound, TooLarge, VirtfaceError
from virtface_models.labelled.folders import labelled_folder, labelled_photos, photo_files
from virtface_models.labelled.groups import read_groups
from virtface_models.labelled.pairs import read_pairs

PEOPLE = ["Ann_Lee", "José Ruiz", "Wu, Li"]
A1, A2, J1, W1 = "Ann_Lee/Ann_Lee_0001.jpg", "Ann_Lee/Ann_Lee_0002.jpg", "José Ruiz/1.png", "Wu, Li/photo 1.jpg"
WANTED = [(A1, A2, True), (A1, J1, False)]
CSV = f"{A1},{A2},1\n{A1},{J1},0\n"


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("lists") / "images"
    touch(root, A1, A2, unicodedata.normalize("NFD", J1), W1)
    return root


def saved(root, content):
    (path := root.with_name("list.txt")).write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def pairs_in(root, content):
    def name(path):
        return unicodedata.normalize("NFC", path.relative_to(root).as_posix())

    return [(name(a), name(b), same) for a, b, same in read_pairs(saved(root, content), root).pairs]


WAYS = {
    "plain": CSV,
    "BOM and CRLF": b"\xef\xbb\xbf" + CSV.replace("\n", "\r\n").encode(),
    "old Mac": CSV.replace("\n", "\r"),
    "UTF-16 with tabs": CSV.replace(",", "\t").encode("utf-16"),
    "UTF-16 without a mark": CSV.encode("utf-16-le"),
    "Windows-1252": CSV.encode("cp1252"),
    "decomposed accents": unicodedata.normalize("NFD", CSV),
    "German Excel": f"sep=;\nBild A;Bild B;gleich;\n{A1};{A2};WAHR;\n;;;\n{A1};{J1};FALSCH;\n",
    "title, header, blanks, comment": f"Door trial, May\n\na, b, same\n\n{A1} , {A2} , yes\n# later\n{A1}, {J1}, No",
    "quoted": f'"{A1}","{A2}","True"\n"{A1}","{J1}","False"\n',
    "numpy.savetxt": f"{A1},{A2},1.000e+00\n{A1},{J1},0.000e+00\n",
    "pandas": f",a,b,same\n0,{A1},{A2},1.0\n1,{A1},{J1},0.0\n",
    "label first, spaces": f'1 {A1} {A2}\n0 {A1} "{J1}"\n',
    "extra columns": f"a,b,fold,same,note\n{A1},{A2},0,1,from scan.pdf\n{A1},{J1},1,0,\n",
    "header again": f"a,b,same\n{A1},{A2},1\na,b,same\n{A1},{J1},0\n",
    "backslashes and case": CSV.replace("/", "\\").upper(),
    "relative to the list": f"images/{A1},./{A2},1\n{A1},images/{J1},0\n",
    "converted photos": CSV.replace(".jpg", ".webp"),
    "bare file names": "Ann_Lee_0001.jpg,Ann_Lee_0002.jpg,1\nAnn_Lee_0001.jpg,1.png,0\n",
    "no suffixes, dates": "Ann_Lee/Ann_Lee_0001;Ann_Lee/Ann_Lee_0002;1;3/4/25\nAnn_Lee/Ann_Lee_0001;José Ruiz/1;0",
    "LFW": "1\t1\nAnn_Lee\t1\t2\nAnn_Lee\t1\tJosé Ruiz\t1\n",
    "LFW with spaces": "1\nAnn Lee  1 2\nAnn Lee 1 José Ruiz 1\n",
    "LFW as CSV": "name,imagenum1,imagenum2,\nAnn_Lee,1,2,\nAnn_Lee,1,José_Ruiz,1\n",
}


@pytest.mark.parametrize("way", WAYS)
def test_a_pair_list_reads_the_same_however_it_was_saved(root, way):
    assert pairs_in(root, WAYS[way]) == WANTED


@pytest.mark.parametrize("row", [f"{A1};{W1};0", f'{A1},"{W1}",0', "Ann_Lee\t1\tWu, Li\t1"])
def test_a_name_may_hold_a_comma(root, row):
    first = {";": f"{A1};{A2};1", "\t": "Ann_Lee\t1\t2"}
    first = next((line for mark, line in first.items() if mark in row), f"{A1},{A2},1")
    assert pairs_in(root, f"{first}\n{row}") == [(A1, A2, True), (A1, W1, False)]


def test_a_pair_list_may_name_jpeg_2000_files(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.jp2").touch()
    listed = read_pairs(saved(tmp_path, "a.jp2,b.jp2,1\na.jp2,c.jp2,0"), tmp_path)
    assert [(a.stem, b.stem, same) for a, b, same in listed.pairs] == [("a", "b", True), ("a", "c", False)]


def test_people_are_known_only_where_folders_and_list_agree(root):
    agreed = read_pairs(saved(root, f"{root / A1},{A2},1\n{A1},{J1},0"), root)
    assert agreed.people_known
    assert [person for person, _ in agreed.photos] == ["Ann_Lee", "Ann_Lee", "José Ruiz"]
    assert not read_pairs(saved(root, f"{A1},{J1},1\n{A1},{A2},0"), root).people_known


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no pairs"),
        (f"{A1},{A2},1", "only same-person pairs"),
        (f"{A1},{A2},maybe\n{CSV}", "line 1 .* plainly"),
        (f"{A1},{A2}\n{CSV}", "line 1 .* plainly"),
        (f"{CSV}{A1},{A2},0.73", "line 3 .* plainly"),
        (f"0,{A1},{A2},1\n1,{A1},{J1},0", "line 1 .* plainly"),
        (f"a,b,different\n{CSV}", "mark different people"),
        (f"gone/1.jpg,gone/2.jpg,1\n{CSV}", "line 1 .*gone/1.jpg is not under"),
        (f"gone1,gone2,1\n{CSV}", "line 1 .*gone1 is not under"),
        (f"{CSV}{A1},{A2},{J1},1", "line 3 .* not a pair"),
        (f"{CSV}\n{A1}", "line 4 .* not a pair"),
        ("Ann_Lee\t1\nAnn_Lee\t1\t2\n", "line 1 .* not a pair"),
        ("Ann_Lee\t1\t3\n", "photo 3 of Ann_Lee is not under"),
        (b"PK\x03\x04\x14\x00\x06\x00\x08\x00 a spreadsheet", "Save it as CSV"),
    ],
)
def test_a_faulty_pair_is_named_and_never_passed_over(root, content, message):
    with pytest.raises(InvalidRequest, match=message):
        pairs_in(root, content)


def test_a_huge_list_is_refused(root):
    os.truncate(path := saved(root, ""), 65 << 20)
    with pytest.raises(TooLarge):
        read_pairs(path, root)


@pytest.mark.parametrize(
    "content",
    [
        "Ann_Lee,over 60\nJosé Ruiz,under 60\n",
        "\ufeffStaff\r\nperson;group\r\n\r\nann lee ; over 60\r\nJosé Ruiz;under 60\r\nLeft Us;over 60\r\nWu, Li;\r\n",
        "id\tGroup\tname\n1\tover 60\tAnn_Lee\n2\tunder 60\tJosé Ruiz\n".encode("utf-16"),
        'Ann_Lee "over 60"\n"José Ruiz" "under 60"\nAnn_Lee "Over 60"\n',
    ],
)
def test_a_group_file_reads_the_same_however_it_was_saved(root, content):
    assert read_groups(saved(root, content), PEOPLE) == {"Ann_Lee": "over 60", "José Ruiz": "under 60"}


@pytest.mark.parametrize("group", ["über 60", "18–30", "São Paulo", "Île", "N° 2", "Côte d’Ivoire", "Ä", "Malmö"])
def test_windows_1252_is_read_and_named(root, group, capsys):
    path = saved(root, f"Ann_Lee,{group}\r\nJosé Ruiz,b\r\n".encode("cp1252"))
    assert read_groups(path, PEOPLE) == {"Ann_Lee": group, "José Ruiz": "b"}
    assert "was read as cp1252" in capsys.readouterr().err


def test_another_code_page_is_never_garbled_in_silence(root, capsys):
    people, path = ["Ann_Lee", "Иван"], saved(root, "person,group\nИван,b\nAnn_Lee,a\n".encode("cp1251"))
    assert read_groups(path, people) == {"Ann_Lee": "a"}
    said = capsys.readouterr().err
    assert "--encoding" in said
    assert "match nobody in the photos: 1 ('Èâàí')" in said
    assert read_groups(path, people, encoding="windows-1251") == {"Ann_Lee": "a", "Иван": "b"}
    assert capsys.readouterr().err == ""
    for encoding in ("utf-8", "klingon", "base64"):
        with pytest.raises(InvalidRequest, match="Check --encoding"):
            read_groups(path, people, encoding=encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_utf_8_needs_no_remark(root, encoding, capsys):
    assert read_groups(saved(root, "Ann_Lee,a\n".encode(encoding)), PEOPLE) == {"Ann_Lee": "a"}
    assert capsys.readouterr().err == ""


def test_numbered_people_are_not_taken_for_numbered_groups_or_rows(root):
    people = ["1", "2", "3"]
    assert read_groups(saved(root, "1,2\n2,1\n"), people) == {"1": "2", "2": "1"}
    assert read_groups(saved(root, "row,person,group\n1,3,x\n2,1,y\n"), people) == {"3": "x", "1": "y"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Nobody,a", "none of the people"),
        ("Ann_Lee,a\nAnn_Lee,b", "line 2 .* already in a"),
        ("name,age,site\nAnn_Lee,60,north", "none called `group`"),
    ],
)
def test_an_unclear_group_file_is_refused(root, content, message):
    with pytest.raises(InvalidRequest, match=message):
        read_groups(saved(root, content), PEOPLE)


PIECES = [*PEOPLE, A1, A2, J1, *'01,;\t \n\r"#/\\.\0', "same", "group", "../", "9" * 5000, "x" * 300 + ".jpg", "²"]


@settings(max_examples=int(os.environ.get("VIRTFACE_TEST_FUZZ", "300")))
@given(st.binary() | st.lists(st.sampled_from([*PIECES, CSV]) | st.text(max_size=3), max_size=30).map("".join))
@pytest.mark.slow
def test_any_bytes_give_a_result_or_a_named_error(root, content):
    path = saved(root, content)
    for read in (lambda: read_pairs(path, root).pairs, lambda: read_groups(path, PEOPLE)):
        try:
            outcome = read()
        except VirtfaceError as error:
            outcome = path.name in error.detail and len(error.detail) < 1000
        assert outcome


def test_a_labelled_folder_as_it_comes_out_of_an_archive(tmp_path):
    litter = [".DS_Store", "ann/._1.jpg", "ann/Thumbs.db", "ann/desktop.ini", "__MACOSX/ann/1.jpg", ".git/HEAD"]
    photos = ["ann/1.JPG", "ann/2019/no suffix", "Jose\u0301/1.jpg", os.fsdecode(b"Zo\xeb/1.jpg")]
    touch(tmp_path, *litter, *photos, "readme.txt")
    (tmp_path / "empty").mkdir()
    (tmp_path / "ann/loop").symlink_to(tmp_path)
    found = [(person, path.relative_to(tmp_path).as_posix()) for person, path in labelled_photos(tmp_path)]
    assert found == [("José", photos[2]), ("Zoë", photos[3]), ("ann", photos[0]), ("ann", photos[1])]
    assert labelled_folder(tmp_path)[1] == [tmp_path / "readme.txt"]
    assert len(photo_files([tmp_path, tmp_path / "ann/1.JPG"])) == 6


def test_a_folder_of_the_wrong_depth_is_not_taken_for_one_person(tmp_path):
    touch(tmp_path, "staff/ann/1.jpg", "staff/bob/1.jpg")
    with pytest.raises(InvalidRequest, match="If those are people"):
        labelled_photos(tmp_path)
    with pytest.raises(InvalidRequest, match="no labelled photos"):
        labelled_photos(tmp_path / "staff/ann")
    with pytest.raises(NotFound):
        labelled_photos(tmp_path / "absent")
