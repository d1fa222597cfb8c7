"""`virtface evaluate` and `virtface calibrate`, on real faces with the bundled pack."""

import json
import re
import shutil
from dataclasses import replace
from html.parser import HTMLParser
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from tests.conftest import SHARED, require
from tests.models.tiny_packs import MATRIX, clustered, linear, tiny_pack
from virtface_models.errors import InvalidPack, InvalidRequest
from virtface_models.evaluation.calibrate import CalibrationResult
from virtface_models.evaluation.evaluate import Evaluation
from virtface_models.faces import Defects
from virtface_models.labelled.embedded import LabelledFaces
from virtface_models.labelled.pairs import Pair, PairList
from virtface_models.packs.catalog import load_pack
from virtface_models.packs.importing import import_onnx
from virtface_models.pipeline.decide import decide
from virtface_models.pipeline.pair_rule import judge
from virtface_models.reports.evaluation import write_report
from virtface_service.cli import app

HOSTILE = '<img src=x onerror="alert(1)">'


@pytest.fixture(scope="module")
def images(samples, tmp_path_factory):
    """Eight people with three photos each. The first also has a photo without a face, and a file that is no photo."""
    root = tmp_path_factory.mktemp("evaluate") / "images"
    for person in range(1, 9):
        (folder := root / (HOSTILE if person == 8 else f"s{person}")).mkdir(parents=True)
        for number in (1, 2, 3):
            shutil.copy(samples / f"s{person}/{number}.png", folder)
    Image.new("RGB", (120, 120), "grey").save(root / "s1/4.png")
    (root / "s1/notes.txt").write_text("Taken on Monday")
    return root


def virtface(*arguments, model="virtface-s1"):
    return CliRunner().invoke(app, [*map(str, arguments), "--model", str(model)], catch_exceptions=False).stdout


def made_up(vectors, labels):
    paths = [Path(f"{label}/{row}.jpg") for row, label in enumerate(labels)]
    return LabelledFaces(
        [str(label) for label in labels], paths, vectors, [], None, lambda _: np.zeros((8, 8, 3), np.uint8)
    )


@pytest.mark.slow
def test_a_folder_alone_with_groups_and_a_report(images, tmp_path):
    (groups := tmp_path / "groups.csv").write_text(f"s1,a\ns2,a\ns3,{HOSTILE}\ns4,{HOSTILE}\n")
    report = tmp_path / "new/report.html"
    flags = ["--groups", groups, "--report", report, "--threshold", 0.999, "--json"]
    result = json.loads(virtface("evaluate", "--images", images, *flags))
    assert result["accuracy"] > 0.75
    assert result["undetected"] == 1
    assert [Path(item["path"]).name for item in result["skipped"]] == ["4.png", "notes.txt"]
    assert (result["all_pairs"]["same_pairs"], result["all_pairs"]["different_pairs"]) == (7 * 3 + 6, 28 * 9)
    assert list(result["tar_at_fmr"]) == ["0.1", "0.01"]
    assert 0.6 < result["tar_at_fmr"]["0.1"] <= 24 / 27
    assert {name: (g["people"], g["undetected"], g["misses"]["errors"]) for name, g in result["groups"].items()} == {
        "a": (2, 1, 9),
        HOSTILE: (2, 0, 6),
        "(no group)": (4, 0, 12),
    }

    tags, text = [], []
    page = HTMLParser()
    page.handle_starttag, page.handle_data = lambda tag, attributes: tags.append((tag, dict(attributes))), text.append
    page.feed(report.read_text())
    assert HOSTILE in text
    sources = [attributes["src"] for _, attributes in tags if "src" in attributes]
    assert len(sources) == 16
    assert all(source.startswith("data:image/png") for source in sources)
    assert not {"script", "link", "a"} & {tag for tag, _ in tags}
    assert [a["aria-label"].split()[0] for _, a in tags if "aria-label" in a] == ["ROC:", "DET:", "Scores"]


def test_listed_pairs_without_a_face_count_as_wrong(images, tmp_path):
    easy = "".join(f"s{n}/1.png,s{n}/1.png,1\ns{n}/1.png,s{n + 1}/1.png,0\n" for n in (1, 2, 3, 4))
    (pairs := tmp_path / "pairs.csv").write_text(easy + "s1/1.png,s1/4.png,1\ns2/1.png,s1/notes.txt,0\n")
    result = json.loads(virtface("evaluate", "--images", images, "--pairs", pairs, "--json"))
    assert result["accuracy"] == pytest.approx(0.8)
    assert (result["pairs"], result["undetected"], result["undetected_pairs"]) == (10, 2, 2)


def test_a_list_over_a_flat_folder_is_measured_by_its_pairs_alone(images, tmp_path):
    (pairs := tmp_path / "pairs.csv").write_text("1.png,1.png,1\n1.png,2.png,0\n1.png,4.png,0\n" * 5)
    flags = ["--pairs", pairs, "--report", tmp_path / "report.html", "--threshold", -1]
    assert "only the listed pairs" in virtface("evaluate", "--images", images / "s1", *flags)
    assert (tmp_path / "report.html").read_text().count("<img") == 2


@pytest.mark.slow
def test_several_models_stand_side_by_side(images, tmp_path):
    bare = tiny_pack(tmp_path / "bare").weights.parent
    flags = ["--images", images, "--model", bare, "--model", bare]
    result = json.loads(virtface("evaluate", *flags, "--json", "--report", tmp_path / "report.html"))
    assert [model["name"] for model in result["models"]] == ["tiny", "tiny", "virtface-s1"]
    itself, other = result["differences"]
    assert (itself["difference"], itself["better"], itself["fmr"]) == (0, None, 0.01)
    accepted = [model["tar_at_fmr"]["0.01"] for model in result["models"]]
    assert other["low"] < other["difference"] == pytest.approx(accepted[2] - accepted[0])
    assert "no clear difference" in (tmp_path / "report.html").read_text()


def test_where_people_are_unknown_accuracies_are_compared(images, tmp_path):
    (pairs := tmp_path / "pairs.csv").write_text("1.png,1.png,1\n1.png,2.png,0\n" * 10)
    said = virtface("evaluate", "--images", images / "s1", "--pairs", pairs, "--model", "virtface-s1")
    assert re.search(r"people are unknown\n.*\n.*\n.*100.00% +\+0.00 \(\+0.00 to \+0.00\) +no clear", said)


def test_the_model_in_the_environment_is_one_path(images, tmp_path):
    setting = {"VIRTFACE_MODEL": str(tiny_pack(tmp_path / "my pack").weights.parent)}
    result = CliRunner().invoke(app, ["evaluate", "--images", str(images), "--aligned", "--json"], env=setting)
    assert json.loads(result.stdout)["name"] == "tiny"


@pytest.mark.parametrize("listed", [False, True])
def test_pairs_are_judged_as_the_service_judges_them(tmp_path, listed):
    vectors, labels = clustered(12, 3, dimension=8)
    vectors = np.pad(vectors, ((0, 0), (0, 120)))
    vectors[0] = np.nan
    defects = [None, Defects(doubt=1), *[Defects(), *[Defects(blur=1, noise=1)] * 16] * 2]
    faces, pack = replace(made_up(vectors, labels), defects=defects), load_pack("virtface-s1")
    decision, pairs = decide(pack, fmr=0.01), list(combinations(range(1, 36), 2))
    admitted = [
        (a, b)
        for a, b in pairs
        if judge(pack, decision, defects[a], defects[b], vectors[[a, b]]).admits(vectors[a] @ vectors[b])
    ]
    strangers = {frozenset((faces.paths[a], faces.paths[b])) for a, b in admitted if labels[a] != labels[b]}
    pair_list = PairList([Pair(faces.paths[a], faces.paths[b], labels[a] == labels[b]) for a, b in pairs], [], False)
    everyone = dict.fromkeys(faces.people, "all")

    result = Evaluation(pack, faces, pair_list if listed else None, fmr=0.01, groups=everyone)
    write_report(tmp_path / "report.html", result)
    page = (tmp_path / "report.html").read_text().partition("Worst false matches")[2]
    shown = {frozenset(map(Path, pair)) for pair in re.findall(r"\n(\S+jpg)\n(\S+jpg)", page)}
    assert set() < shown <= strangers
    if not listed:
        for rates in (result.at_pack_thresholds[0.01], result.groups["all"].rates):
            assert (rates.false_matches.errors, rates.misses.errors) == (
                len(strangers),
                36 - len(admitted) + len(strangers),
            )
        fixed = Evaluation(pack, faces, threshold=decision.threshold, groups=everyone).groups["all"].rates
        assert fixed.false_matches.errors > len(strangers)


@pytest.mark.slow
def test_a_gallery_is_calibrated_on_its_own_people_as_their_folder_is(samples, tmp_path):
    for person in range(1, 23):
        for number in (1, 2)[: 2 if person < 6 else 1]:
            (tmp_path / f"staff/s{person}").mkdir(parents=True, exist_ok=True)
            shutil.copy(samples / f"s{person}/{number}.png", tmp_path / f"staff/s{person}")
    bare, data = tiny_pack(tmp_path / "bare").weights.parent, ["--data-dir", tmp_path / "data"]
    virtface("calibrate", tmp_path / "staff", "--out", tmp_path / "a", model=bare)
    virtface("enroll", "staff", tmp_path / "staff", "--force", *data, model=tmp_path / "a")
    assert "virtface reembed staff" in virtface("calibrate", "--gallery", "staff", "--out", tmp_path / "b", *data)
    of_folder, of_gallery = load_pack(tmp_path / "a"), load_pack(tmp_path / "b")
    assert of_gallery.id == of_folder.id
    assert of_gallery.calibration.summary() | {"id": ""} == of_folder.calibration.summary() | {
        "id": "",
        "source": "The gallery staff",
    }
    assert of_gallery.calibration.threshold_for(0.1) == pytest.approx(
        of_folder.calibration.threshold_for(0.1), abs=1e-3
    )
    assert min(pack.manifest.pair_curves.people for pack in (of_folder, of_gallery)) >= 20
    other = tiny_pack(tmp_path / "other", linear(constants={"matrix": MATRIX[::-1]}))
    virtface("calibrate", "--gallery", "staff", "--out", tmp_path / "c", *data, model=other.weights.parent)
    moved = load_pack(tmp_path / "c")
    assert (moved.id, moved.calibration.faces, moved.calibration.misses) == (other.id, 27, None)
    assert moved.calibration.id != of_gallery.calibration.id
    for arguments in ([], [tmp_path / "staff", "--gallery", "staff"]):
        with pytest.raises(InvalidRequest, match="either"):
            virtface("calibrate", *arguments)


@pytest.mark.usefixtures("with_sface")
@pytest.mark.slow
def test_liveness_is_measured_on_folders_of_frames(tmp_path):
    require((frames := SHARED / "cases/liveness").is_dir(), "needs the frames in ../shared/cases")
    shutil.copytree(
        frames, tmp_path / "attacks", ignore=shutil.ignore_patterns("live.jpg"), copy_function=shutil.copyfile
    )
    (tmp_path / "live").mkdir()
    shutil.copy(frames / "live.jpg", tmp_path / "live")
    flags = ["--live", tmp_path / "live", "--attacks", tmp_path / "attacks"]
    rates = json.loads(virtface("evaluate", *flags, "--json"))
    assert [(rates[kind]["errors"], rates[kind]["frames"]) for kind in ("bpcer", "apcer")] == [(0, 1), (0, 2)]
    assert "APCER, attacks passed: 100.00%" in virtface("evaluate", *flags, "--liveness-threshold", 1e-9)
    for wrong in ([], flags[:2], [*flags, "--threshold", 0], [*flags, "--images", tmp_path]):
        with pytest.raises(InvalidRequest, match="--live and --attacks"):
            virtface("evaluate", *wrong)


def test_a_report_never_replaces_another_kind_of_file(images):
    with pytest.raises(InvalidRequest, match="no HTML file"):
        virtface("evaluate", "--images", images, "--report", images / "s1/notes.txt")


def test_calibrate_writes_a_pack_of_the_same_space_and_says_what_is_too_few(images, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    said = virtface("calibrate", images)
    new, old = load_pack("virtface-s1-calibrated"), load_pack("virtface-s1")
    assert new.id == old.id
    assert (new.calibration.people, new.calibration.faces) == (8, 24)
    assert re.search(r"Too few photos for a false-match rate of 0.0001.* at least 776 photos", said)
    assert "Only 8 people" in said
    with pytest.raises(InvalidRequest, match="already exists"):
        virtface("calibrate", images)


def test_an_imported_pack_is_evaluated_and_then_calibrated(images, tmp_path):
    bare = tiny_pack(tmp_path / "bare").weights.parent
    assert "no thresholds of its own" in virtface("evaluate", "--images", images, "--aligned", model=bare)
    result = json.loads(virtface("calibrate", images, "--aligned", "--out", tmp_path / "new", "--json", model=bare))
    assert load_pack(tmp_path / "new").calibration.id == result["calibration"]["id"]
    assert all(row["extrapolated"] for row in result["thresholds"])


@pytest.mark.slow
@pytest.mark.parametrize(("each", "wrong"), [(2, {"channels": "BGR"}), (1, {"mean": [0], "std": [255]})])
def test_calibrate_stops_for_an_imported_model_that_is_fed_wrongly(photos, tmp_path, each, wrong):
    for person in sorted(photos.iterdir())[: 30 if each == 2 else 12]:
        (tmp_path / "few" / person.name).mkdir(parents=True)
        for photo in sorted(person.iterdir())[:each]:
            shutil.copy(photo, tmp_path / "few" / person.name)
    weights, about = load_pack("virtface-s2").weights, dict.fromkeys(("name", "licence", "training_data"), "theirs")
    import_onnx(weights, tmp_path / "wrong", **wrong, **about)
    with pytest.raises(InvalidPack, match=r"--channels RGB --mean 127.5,127.5,127.5 --std 127.5,127.5,127.5"):
        virtface("calibrate", tmp_path / "few", "--out", tmp_path / "new", model=tmp_path / "wrong")
    if each == 1:
        import_onnx(weights, tmp_path / "right", **about)
        virtface("calibrate", tmp_path / "few", "--out", tmp_path / "new", model=tmp_path / "right")
        shown = CliRunner().invoke(app, ["models", "show", str(tmp_path / "new")], catch_exceptions=False).stdout
        assert shown.count("unknown") == 5


def test_calibrate_points_at_one_person_in_two_folders():
    vectors, labels = clustered(300, 4, noise=0.5)
    assert CalibrationResult(made_up(vectors, labels), source="clean").warnings == []
    labels[:2] = 1000
    (warning,) = CalibrationResult(made_up(vectors, labels), source="split").warnings
    assert re.match(r"1000/\d.jpg and 0/\d.jpg are as alike", warning)


def test_drawn_pairs_are_true_to_the_folders(tmp_path):
    vectors, labels = clustered(30, 4, noise=0.1)
    labels[-1] = 99
    pairs = Evaluation(tiny_pack(tmp_path), made_up(vectors, labels)).pairs
    assert all(a != b and (a.parent == b.parent) == same for a, b, same in pairs)
    assert sum(pair.same for pair in pairs) * 2 == len(pairs)
