"""Whole runs on real faces: stopped, killed, resumed, spread over processes, and served."""

import dataclasses
import html
import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import httpx
import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

from tests.models.packs.test_hub import hub  # noqa: F401
from tests.service.live import VIRTFACE, live_server, wait_until
from virtface_models import FaceEngine
from virtface_models.errors import InvalidRequest, Unavailable
from virtface_models.evaluation.calibrate import measure_calibration
from virtface_models.evaluation.scores import accepted_at
from virtface_models.packs.catalog import load_pack
from virtface_models.packs.manifest import name_hash
from virtface_models.packs.pack import Pack
from virtface_models.packs.regions import Regions
from virtface_service.api.app import create_app
from virtface_service.cli import app
from virtface_service.settings import Settings
from virtface_training.backbones import build_backbone
from virtface_training.backbones.mirrored import Mirrored
from virtface_training.data.augment import as_images
from virtface_training.data.sources import open_faces
from virtface_training.data.split import Split
from virtface_training.recipes.reader import load_recipe, with_settings
from virtface_training.recipes.settings import BackboneSpec, DataSpec, ScheduleSpec
from virtface_training.run import report, trainer
from virtface_training.run.checkpoint import FORMAT_VERSION, read_checkpoint
from virtface_training.run.export import ACCEPTED, ACCEPTED_BY_SFACE, export_pack, served_embeddings
from virtface_training.run.folder import RunFolder
from virtface_training.run.log import read_log
from virtface_training.run.starting_model import load_starting_model
from virtface_training.run.trainer import train
from virtface_training.run.validation import embed
from virtface_training.step.batches import Batches
from virtface_training.step.learner import Learner
from virtface_training.step.world import World

TINY = [
    *("backbone.size=32", "backbone.widths=[8,16]", "backbone.blocks=[0,1]", "backbone.dimension=16"),
    *("schedule.epochs=4", "schedule.batch_size=16", "run.log_steps=1", "run.threads=1", "run.device=cpu"),
]
COMPARABLE = [
    *("finetune.freeze_batchnorm=true", "augment.enabled=false", "run.precision=float32"),
    *("optimizer.name=sgd", "optimizer.clip_norm=0.5", "schedule.epochs=1"),
    *("head.scale=16", "head.angle=40", "head.margin=0.2", "optimizer.average=0.9"),
]
IN_PASSES = "schedule.accumulate=2"
LOCAL = "http://localhost"
ONE_STEP = "run.minutes=1e-9"


@pytest.fixture(scope="module")
def crops(samples, tmp_path_factory):
    """21 ORL people, so that 13 classes divide unevenly between two shards."""
    folder = tmp_path_factory.mktemp("crops")
    for person in range(11, 32):
        (folder / f"s{person}").mkdir()
        for photo in (samples / f"s{person}").iterdir():
            Image.open(photo).crop((0, 15, 92, 107)).resize((112, 112)).save(folder / f"s{person}" / photo.name)
    return folder


@pytest.fixture(autouse=True)
def _no_charts(monkeypatch):
    """They take a second a run. The report's own tests and the whole command's draw them."""
    for chart in ("line_chart", "histogram", "rate_chart", "score_histogram"):
        monkeypatch.setattr(report, chart, lambda *_, **__: "")


@contextmanager
def without_export():
    """As if killed at the very end. An export costs many times what a tiny run does."""
    with patch.object(trainer, "conclude"):
        yield


def run(crops, out, *settings, **options):
    return train(load_recipe("smoke", [*TINY, "data.aligned=true", *settings]), [crops], out, **options)


def arguments(crops, out, *settings):
    flags = [word for setting in (*TINY, "data.aligned=true", *settings) for word in ("--set", setting)]
    return ["smoke", "--data", str(crops), "--out", str(out), *flags]


def assert_same_run(found, expected, **tolerance):
    for pick in (lambda c: c.backbone, lambda c: c.model, lambda c: c.learner["classes"], lambda c: c.step):
        torch.testing.assert_close(pick(read_checkpoint(found)), pick(read_checkpoint(expected)), **tolerance)
    losses = [torch.tensor([row["loss"] for row in read_log(out) if "loss" in row]) for out in (found, expected)]
    torch.testing.assert_close(*losses, **tolerance)


@pytest.fixture(scope="module")
def unbroken(crops, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    run(crops, out, "backbone.dropout=0.1", "pack.mirror=true", "pack.half=true")
    return out


@pytest.mark.slow
def test_photos_become_a_served_model_that_names_people_it_never_trained_on(samples, tmp_path):
    for person in range(1, 31):
        shutil.copytree(samples / f"s{person}", tmp_path / "photos" / f"s{person}")
    (tmp_path / "photos/s1/broken.jpg").write_bytes(b"\xff\xd8\xff no photo")
    (tmp_path / "photos/s1/Thumbs.db").write_bytes(b"junk")
    out = tmp_path / "run"
    command = [*VIRTFACE, "train", "smoke", "--data", tmp_path / "photos", "--out", out, "--set", "run.threads=1"]
    done = subprocess.run([*command, "--json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["pack"] == str(out / "pack")
    assert "images/s" in done.stderr
    assert "Skipped 1 files" in done.stderr
    assert "broken.jpg" in (out / "skipped.jsonl").read_text()
    assert "<svg" in (out / "report.html").read_text()

    people = [f"s{person}" for person in range(31, 41)]
    with live_server(tmp_path / "data", "--model", out / "pack") as server:
        http = httpx.Client(base_url=server.url, timeout=60, trust_env=False)
        assert http.put("/v1/galleries/team").json()["model"] == Pack.load(out / "pack").id
        for person in people:
            files = [("image", (samples / person / f"{n}.png").read_bytes()) for n in range(1, 6)]
            # A model of a few seconds' training takes some of a person's own photos for someone else's.
            assert http.post(f"/v1/galleries/team/people/{person}/faces?force=true", files=files).status_code == 201
        answers = [
            http.post("/v1/galleries/team/identify", content=(samples / person / "6.png").read_bytes()).json()
            for person in people
        ]
    best = [answer["faces"][0]["candidates"][0]["person"] for answer in answers]
    assert sum(found == person for found, person in zip(best, people, strict=True)) >= 7

    checkpoint = read_checkpoint(out)
    backbone = build_backbone(checkpoint.recipe.backbone, checkpoint.graph).eval()
    backbone.load_state_dict(checkpoint.backbone)
    face = FaceEngine(out / "pack").face(samples / "s40/1.png")
    scaled = np.array(Image.fromarray(face.crop).resize((56, 56), Image.Resampling.BILINEAR))
    expected = torch.nn.functional.normalize(backbone(as_images(torch.from_numpy(scaled)[None])))
    assert expected[0].detach().numpy() @ face.embedding > 0.999


@pytest.mark.slow
@pytest.mark.usefixtures("with_sface")
def test_a_run_reports_the_figure_of_its_mirrored_and_averaged_pack_beside_that_of_sface(crops, tmp_path):
    outcome = run(crops, tmp_path / "run", "pack.mirror=true", "run.precision=float32", "optimizer.average=0.99")
    with np.load(tmp_path / "run/held-out.npz") as held_out:
        served = served_embeddings(Pack.load(outcome.pack), held_out["crops"], exact=True)
        assert outcome.after["accepted"] == accepted_at(served, held_out["labels"], 1e-3)
        by_sface = served_embeddings(load_pack("sface"), held_out["crops"])
        share = round(accepted_at(by_sface, held_out["labels"], 1e-3), 4)
        assert Pack.load(outcome.pack).manifest.accuracy[ACCEPTED_BY_SFACE] == share
        assert f"On the same clean 32 px crops, sface misses {1 - share:.1%} at that rate." in outcome.summary
        checkpoint = read_checkpoint(tmp_path / "run")
        backbone = build_backbone(checkpoint.recipe.backbone, None).eval()
        for weights, exported in ((checkpoint.learner["average"], True), (checkpoint.backbone, False)):
            backbone.load_state_dict(weights)
            assert np.allclose(embed(Mirrored(backbone), held_out["crops"]), served, atol=1e-4) == exported


@pytest.mark.slow
def test_a_second_round_goes_on_from_the_first_and_states_its_terms_once(crops, unbroken, tmp_path):
    settings = ["data.aligned=true", "schedule.epochs=1", "schedule.first_source_epochs=1", "run.threads=1"]
    outcome = train(load_recipe("small-again", settings), [crops], tmp_path / "run", init=str(unbroken))
    first, second = (Pack.load(pack).manifest for pack in (unbroken / "pack", outcome.pack))
    assert outcome.before["accepted"] == pytest.approx(read_log(unbroken)[-1]["accepted"], abs=0.01)
    assert (second.licence, second.input) == (first.licence, first.input)


@pytest.fixture(scope="module")
def stopped(crops, tmp_path_factory):
    """A run of one epoch, whose time ran out after a step."""
    out = tmp_path_factory.mktemp("stopped")
    run(crops, out, "schedule.epochs=1", ONE_STEP)
    return out


@pytest.mark.slow
def test_a_fine_tune_that_changes_nothing_claims_no_gain_and_keeps_the_curves(crops, stopped, tmp_path):
    start = Pack.load(stopped / "pack")
    start = start.remeasured(tmp_path / "start", pair_curves=load_pack("virtface-s1").pair_curves)
    words = ["train", "--init", str(tmp_path / "start"), "--data", str(crops), "--out", str(tmp_path / "run")]
    words += ["--set", "data.aligned=true", "--set", "optimizer.rate=1e-12", "--set", "run.threads=1", "--resume"]
    said = CliRunner().invoke(app, [*words, "--set", ONE_STEP], catch_exceptions=False).stdout
    pack = Pack.load(tmp_path / "run/pack")
    tuned = pack.manifest.fine_tuning
    assert (tuned.helped, pack.calibration.id) == (None, start.calibration.id)
    assert pack.manifest.pair_curves == start.manifest.pair_curves
    assert tuned.verdict in said
    assert "inherits those. Check them with `virtface calibrate`" in said
    assert "Serve it" not in said
    assert tuned.verdict in html.unescape((tmp_path / "run/report.html").read_text())

    # The crowded regions are kept even where the thresholds are not.
    regions = Regions(people=300, usual=0, sharpness=1, weights=[1], centres=[[0] * start.dimension])
    bare = start.manifest.model_copy(update={"calibration": None, "regions": regions}).model_dump_json()
    replace(read_checkpoint(tmp_path / "run"), starting_manifest=bare).write(tmp_path / "run/bare.pt")
    assert export_pack(tmp_path / "run/bare.pt", tmp_path / "bare").manifest.regions == regions

    # As if the built-in recipe had changed since the run began.
    saved = read_checkpoint(tmp_path / "run")
    older = with_settings(saved.recipe.model_dump(), ["head.angle=0", "head.margin=none"])
    dataclasses.replace(saved, recipe=older).write(tmp_path / "run/checkpoint.pt")
    answer = json.loads(CliRunner().invoke(app, [*words, "--json"], catch_exceptions=False).stdout)
    assert (answer["step"], answer["helped"]) == (answer["steps"], None)
    assert read_checkpoint(tmp_path / "run").recipe.head == older.head


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
@pytest.mark.slow
def test_a_gpu_trains_stops_resumes_exports_and_serves(crops, tmp_path, precision):
    settings = ("run.device=cuda", f"run.precision={precision}", "schedule.epochs=12", "optimizer.average=0.9")
    assert run(crops, tmp_path / "run", *settings, ONE_STEP).step == 1
    outcome = run(crops, tmp_path / "run", *settings, resume=True)
    losses = [row["loss"] for row in read_log(tmp_path / "run") if "loss" in row]
    assert len(losses) == outcome.steps
    assert np.mean(losses[-8:]) < 0.7 * np.mean(losses[:8])
    photo = crops / "s11/1.png"
    with live_server(tmp_path / "data", "--model", outcome.pack, "--device", "cuda") as server:
        answer = httpx.post(f"{server.url}/v1/embeddings?aligned=true", content=photo.read_bytes(), trust_env=False)
    on_cpu = FaceEngine(outcome.pack).face(photo, aligned=True).embedding
    assert answer.json()["results"][0]["faces"][0]["embedding"] @ on_cpu > 0.999


def test_a_run_logs_to_json_lines_and_tensorboard(unbroken):
    rows = read_log(unbroken)
    assert [row["epoch"] for row in rows if "accepted" in row] == [1, 2, 3, 4]
    board = EventAccumulator(str(unbroken / "tensorboard")).Reload()
    assert [event.value for event in board.Scalars("loss")] == pytest.approx([r["loss"] for r in rows if "loss" in r])


def test_a_pack_is_calibrated_on_held_out_people_and_holds_no_local_path(unbroken):
    pack = Pack.load(unbroken / "pack")
    assert (pack.calibration.people, pack.calibration.faces) == (8, 80)
    assert b"virtface_training" not in pack.weights.read_bytes()
    assert b"site-packages" not in pack.weights.read_bytes()


def test_a_pack_has_cautious_thresholds_its_recipe_and_a_name_of_its_own(unbroken):
    pack = Pack.load(unbroken / "pack")
    with np.load(unbroken / "held-out.npz") as held_out:
        counted = measure_calibration(served_embeddings(pack, held_out["crops"]), held_out["labels"], source="")
    assert counted.false_match_rate(pack.calibration.threshold_for(0.01)) < 0.005
    assert (pack.name, list(pack.manifest.accuracy)) == (f"smoke-{pack.id[:6]}", [ACCEPTED])
    recipe = read_checkpoint(unbroken).recipe
    assert with_settings(pack.manifest.recipe | {"run": recipe.run}, []) == recipe


def virtface(*words):
    done = CliRunner().invoke(app, [*map(str, words), "--json"], catch_exceptions=False)
    return json.loads(done.stdout), done.stderr


@pytest.mark.slow
def test_the_people_whom_a_pack_saw_are_left_out_wherever_it_is_measured(crops, unbroken, tmp_path):
    pack, everyone = unbroken / "pack", sorted(folder.name for folder in crops.iterdir())
    seen = sorted(Pack.load(pack).manifest.has_seen(everyone))
    assert len(seen) == 13
    assert not any(f'"{name}"' in (pack / "manifest.json").read_text() for name in seen)
    flags = "--aligned", "--model", pack

    result, said = virtface("evaluate", "--images", crops, *flags)
    assert (result["all_pairs"]["people"], result["people_trained_on"]) == (8, 13)
    assert "trained on 13 of these 21 people" in said
    rows = [f"{a}/1.png,{b}/2.png,{int(a == b)}\n" for a in everyone for b in everyone]
    (tmp_path / "pairs.csv").write_text("".join(rows))
    assert virtface("evaluate", "--images", crops, "--pairs", tmp_path / "pairs.csv", *flags)[0]["pairs"] == 8 * 8
    result, said = virtface("calibrate", crops, "--out", tmp_path / "new", *flags)
    assert (result["calibration"]["people"], "left out" in said) == (8, True)
    for name in seen[:3]:
        shutil.copytree(crops / name, tmp_path / "seen" / name)
    with pytest.raises(InvalidRequest, match="too few are left"):
        virtface("calibrate", tmp_path / "seen", "--out", tmp_path / "none", *flags)

    known = load_starting_model(str(tmp_path / "new"), BackboneSpec()).known_people.numpy()
    sources = [open_faces(crops, size=32, cache_dir=tmp_path / "cache", aligned=True)]
    assert (
        Split(sources, DataSpec(holdout=0.5), known).held_out_people
        == 8
        < Split(sources, DataSpec(holdout=0.5)).held_out_people
    )


@pytest.mark.slow
def test_a_pack_goes_by_zip_and_hub_to_a_served_gallery_and_back(crops, unbroken, hub, tmp_path, monkeypatch):  # noqa: F811
    pack, data = Pack.load(unbroken / "pack"), ("--data-dir", tmp_path / "data")
    assert virtface("models", "list", *data)[0]["held"] == []
    assert not (tmp_path / "data").exists()
    virtface("models", "export", unbroken / "pack", tmp_path / "mine.zip")
    shutil.unpack_archive(tmp_path / "mine.zip", tmp_path / "repository")
    hub.files |= {file.name: file.read_bytes() for file in (tmp_path / "repository").iterdir()}
    for name in ("s11", "s12"):
        shutil.copytree(crops / name, tmp_path / "staff" / name, ignore=shutil.ignore_patterns("[2-9].png", "10.png"))
    virtface("enroll", "staff", tmp_path / "staff", "--aligned", "--force", "--model", "hf://someone/mine", *data)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    with TestClient(create_app(Settings(data_dir=data[1], model="hf://someone/mine", no_auth=True)), LOCAL) as http:
        served, model = http.get("/v1/galleries/staff").json(), http.get("/v1/model").json()
    assert (served["model"], served["faces"], model["calibration"]["id"]) == (pack.id, 2, pack.calibration.id)

    virtface("reembed", "--model", "virtface-s1", "--force", *data)
    assert {held["name"] for held in virtface("models", "list", *data)[0]["held"]} >= {pack.name, "virtface-s1"}
    assert virtface("reembed", "--model", pack.id, "--force", *data)[0]["galleries"][0]["model"] == pack.id
    assert virtface("galleries", "list", *data)[0]["galleries"][0]["threshold"] == served["threshold"]
    virtface("models", "export", pack.name, tmp_path / "back.zip", *data)
    assert load_pack(tmp_path / "back.zip").manifest == load_pack(tmp_path / "mine.zip").manifest == pack.manifest

    pack.remeasured(tmp_path / "twin", description="Another")
    virtface("reembed", "--model", tmp_path / "twin", "--force", *data)
    with pytest.raises(InvalidRequest, match="several packs") as refusal:
        virtface("models", "show", pack.id, *data)
    assert virtface("models", "show", refusal.value.detail[-25:-1], *data)[0]["id"] == pack.id


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize("recipe", ["gpu", "gpu-small"])
def test_a_recipe_for_a_gpu_stops_without_one_and_says_why(crops, tmp_path, recipe):
    with pytest.raises(Unavailable, match=r"no CUDA GPU\. .*(without CUDA|hides|driver).*run\.device=cpu"):
        train(load_recipe(recipe), [crops], tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_running_out_of_memory_names_a_cure_that_is_then_allowed(crops, tmp_path, monkeypatch):
    in_precision = Learner.in_precision

    def with_little_memory(learner, network, images):
        if len(images) > 8:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return in_precision(learner, network, images)

    monkeypatch.setattr(Learner, "in_precision", with_little_memory)
    for _ in range(2):  # Nothing was learnt yet, so a new start needs no --resume.
        with pytest.raises(Unavailable, match=f"out of memory.* --resume --set {IN_PASSES},"):
            run(crops, tmp_path)
    with without_export():
        run(crops, tmp_path, IN_PASSES, ONE_STEP, resume=True)
    assert (read_checkpoint(tmp_path).step, read_checkpoint(tmp_path).recipe.schedule.accumulate) == (1, 2)


def test_a_lone_checkpoint_exports_the_same_model_without_thresholds(unbroken, tmp_path):
    pack = export_pack(shutil.copy(unbroken / "checkpoint.pt", tmp_path / "copy.pt"), tmp_path / "pack")
    assert pack.id == Pack.load(unbroken / "pack").id
    assert pack.calibration is None


@pytest.mark.slow
def test_a_run_killed_while_it_writes_a_checkpoint_resumes_to_the_same_weights(crops, unbroken, tmp_path):
    settings = ("backbone.dropout=0.1", "run.checkpoint_seconds=0")
    process = subprocess.Popen([*VIRTFACE, "train", *arguments(crops, tmp_path, *settings)])
    partial = tmp_path / "checkpoint.partial"

    def frozen_in_a_write():
        assert process.poll() is None
        if not partial.exists():
            return False
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        return partial.exists() or process.send_signal(signal.SIGCONT)

    try:
        wait_until(lambda: len(read_log(tmp_path)) >= 3, every=0.005)
        wait_until(frozen_in_a_write, every=0.0005)
    finally:
        process.kill()
        process.wait()
    assert 0 < read_checkpoint(tmp_path).step < read_checkpoint(unbroken).step
    with without_export():
        run(crops, tmp_path, *settings, resume=True)
    assert_same_run(tmp_path, unbroken, rtol=0, atol=0)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_step_in_hand(crops, tmp_path, stop, monkeypatch):
    step = Learner.step

    def signalled(learner, batch, number, rate):
        if number == 2:
            signal.raise_signal(stop)
        return step(learner, batch, number, rate)

    monkeypatch.setattr(Learner, "step", signalled)
    done = CliRunner().invoke(app, ["train", *arguments(crops, tmp_path)], catch_exceptions=False)
    assert done.exit_code == 130
    assert "Add --resume" in done.stdout
    assert read_checkpoint(tmp_path).step == read_log(tmp_path)[-1]["step"] == 3


def torchrun(crops, out, *settings):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [*launcher, f"--master-port={port}", "-m", "virtface_training", *arguments(crops, out, *settings)]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run([*command, "--resume"], capture_output=True, text=True, env=os.environ | loopback)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def one_process(crops, tmp_path_factory):
    out = tmp_path_factory.mktemp("one-process")
    with without_export():
        run(crops, out, *COMPARABLE)
    return out


@pytest.mark.slow
def test_two_processes_train_as_one_does(crops, one_process, tmp_path):
    torchrun(crops, tmp_path, *COMPARABLE, IN_PASSES)
    assert_same_run(tmp_path, one_process, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_a_sharded_head_trains_as_one_process_does_and_resumes_on_another_number(crops, one_process, tmp_path):
    assert "The time ran out at step 1 " in " ".join(
        run(crops, tmp_path, *COMPARABLE, "head.sharded=true", IN_PASSES, ONE_STEP).summary
    )
    first_pack = Pack.load(tmp_path / "pack").id
    torchrun(crops, tmp_path, *COMPARABLE, "head.sharded=true", IN_PASSES)
    assert_same_run(tmp_path, one_process, rtol=1e-4, atol=1e-5)
    moments = [read_checkpoint(out).learner["class_moments"] for out in (tmp_path, one_process)]
    torch.testing.assert_close(*moments, rtol=1e-3, atol=1e-6)
    assert Pack.load(tmp_path / "pack-earlier-1").id == first_pack != Pack.load(tmp_path / "pack").id


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and "lock" not in path.name}


def test_an_earlier_run_is_never_overwritten(crops, unbroken, tmp_path):
    own = ("backbone.dropout=0.1", "pack.mirror=true", "pack.half=true")
    before = contents(unbroken)
    with pytest.raises(InvalidRequest, match="Add --resume"):
        run(crops, unbroken, *own)
    with pytest.raises(InvalidRequest, match="differs from the run's own in: schedule"):
        run(crops, unbroken, *own, "schedule.epochs=5", resume=True)
    fewer = shutil.copytree(crops, tmp_path / "fewer", ignore=shutil.ignore_patterns("s11"))
    with pytest.raises(InvalidRequest, match="not the faces"):
        run(fewer, unbroken, *own, f"run.cache={tmp_path / 'cache'}", resume=True)
    with pytest.raises(InvalidRequest, match="already holds other files"):
        run(crops, unbroken / "pack", resume=True)
    assert run(crops, unbroken, *own, resume=True).summary == ["This run has already finished."]
    assert contents(unbroken) == before


def test_two_runs_cannot_share_a_folder(crops, tmp_path):
    first = RunFolder(tmp_path)
    first.claim(resume=False)
    with pytest.raises(InvalidRequest, match="Another run"):
        run(crops, tmp_path, resume=True)


def test_a_checkpoint_that_does_not_fit_on_the_disk_leaves_the_last_one_whole(unbroken, tmp_path):
    path = shutil.copy(unbroken / "checkpoint.pt", tmp_path / "checkpoint.pt")
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    checkpoint = read_checkpoint(path)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size // 2, limits[1]))
    try:
        with pytest.raises(Unavailable, match=r"File too large.*free some space"):
            checkpoint.write(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == before


def test_a_newer_or_damaged_checkpoint_is_refused(unbroken, tmp_path):
    torch.save({"format_version": FORMAT_VERSION + 1}, tmp_path / "newer.pt")
    with pytest.raises(InvalidRequest, match="newer virtface"):
        read_checkpoint(tmp_path / "newer.pt")
    whole = (unbroken / "checkpoint.pt").read_bytes()
    for damaged in (b"", b"no checkpoint", whole[: len(whole) // 2]):
        (tmp_path / "damaged.pt").write_bytes(damaged)
        with pytest.raises(InvalidRequest, match="damaged"):
            read_checkpoint(tmp_path / "damaged.pt")


@pytest.mark.parametrize(("pattern", "people"), [("s11/*", 1), ("*/1.png", 21)])
def test_one_person_or_one_photo_each_is_too_little(crops, tmp_path, pattern, people):
    for photo in crops.glob(pattern):
        (tmp_path / "few" / photo.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, tmp_path / "few" / photo.parent.name)
    with pytest.raises(InvalidRequest, match=f"at least 6 people with two or more photos.* of {people} in all"):
        run(tmp_path / "few", tmp_path / "run")


@pytest.mark.slow
def test_the_least_data_that_is_accepted_gives_a_calibrated_pack(crops, tmp_path):
    for photo in crops.glob("s1[1-6]/[12].png"):
        (tmp_path / "few" / photo.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, tmp_path / "few" / photo.parent.name)
    assert Pack.load(run(tmp_path / "few", tmp_path / "run").pack).calibration.people == 3


@pytest.mark.slow
def test_fine_tuning_a_run_keeps_its_mirror_its_terms_and_its_people_out_of_the_measure(crops, unbroken, tmp_path):
    own = ("data.holdout=0.5", "pack.licence=Ours")
    first = run(crops, tmp_path, *own, ONE_STEP, init=str(unbroken))
    with np.load(unbroken / "held-out.npz") as then, np.load(tmp_path / "held-out.npz") as now:
        assert np.array_equal(then["crops"], now["crops"])
    assert first.before["accepted"] == read_log(unbroken)[-1]["accepted"]
    recipe = read_checkpoint(tmp_path).recipe
    assert recipe.pack.mirror
    resumed = train(with_settings(recipe.model_dump(), ["pack.licence=Mine"]), [crops], tmp_path, resume=True)
    inherited = Pack.load(unbroken / "pack").manifest.licence
    assert Pack.load(resumed.pack).manifest.licence == f"Mine; and those of the weights it started from: {inherited}"


def test_a_model_cannot_be_measured_on_its_own_people_alone(crops, tmp_path):
    sources = [open_faces(crops, size=32, cache_dir=tmp_path, aligned=True)]
    first = Split(sources, DataSpec(max_holdout_people=3))
    assert np.array_equal(Split(sources, DataSpec(), first.known_people).held_out, first.held_out)
    halves_agree = np.array([int.from_bytes(name_hash(name)[:8], signed=True) ^ 1 for name in sources[0].people])
    assert np.array_equal(Split(sources, DataSpec(max_holdout_people=3), halves_agree).held_out, first.held_out)
    fewer = shutil.copytree(crops, tmp_path / "fewer")
    shutil.rmtree(fewer / sources[0].people[sources[0].labels[first.held_out[0]]])
    with pytest.raises(InvalidRequest, match="trained on all but 2 of these people"):
        Split([open_faces(fewer, size=32, cache_dir=tmp_path, aligned=True)], DataSpec(), first.known_people)


@pytest.mark.slow
def test_the_pack_of_an_earlier_stop_does_not_pass_for_the_finished_one(crops, stopped, tmp_path):
    early = Pack.load(shutil.copytree(stopped, tmp_path, dirs_exist_ok=True) / "pack").id
    with without_export():
        run(crops, tmp_path, "schedule.epochs=1", resume=True)
    assert Pack.load(run(crops, tmp_path, "schedule.epochs=1", resume=True).pack).id != early


def test_held_out_people_are_trained_on_in_no_source(crops, tmp_path):
    more = shutil.copytree(crops, tmp_path / "more")
    (more / "single").mkdir()
    Image.open(crops / "s11/1.png").rotate(5).save(more / "single/1.png")
    sources = [open_faces(path, size=32, cache_dir=tmp_path / "cache", aligned=True) for path in (crops, more)]
    split = Split(sources, DataSpec())
    names = np.array([source.people[label] for source in sources for label in source.labels])
    assert len(set(names[split.held_out])) == 8
    assert set(names[split.training]) == set(names) - set(names[split.held_out])
    assert len(set(zip(names[split.training], split.labels[split.training], strict=True))) == split.classes == 14
    assert "1 people have one photo only" in " ".join(split.describe())

    batches = Batches(
        split, ScheduleSpec(epochs=2, first_source_epochs=1, batch_size=10), 0, World(torch.device("cpu"))
    )
    assert batches.steps == 26 + 13
    ending = np.concatenate([batch.labels for batch in batches.starting_at(26)])
    assert sorted(ending) == sorted(split.labels[split.first_source_training])
