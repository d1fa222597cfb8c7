"""Has a release write its fixtures. They are made once, and never again by later code.

    mkdir /tmp/release && git archive COMMIT | tar -x -C /tmp/release
    PYTHONPATH=/tmp/release/models:/tmp/release/service:/tmp/release/training \
        python -m tests.released.freeze /tmp/release tests/released/VERSION

Then delete the earlier release's lists (`*.txt`), since only the latest are read.

The photo is NASA's portrait of Eileen Collins (public domain), from scikit-image. The faces to train on are drawn.
The keys open nothing but these fixtures.
"""

import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps
from skimage.data import astronaut

from tests.released import manual, offer
from tests.released.contents import DIMENSION, connect, contents, vector
from tests.released.offer import answer_of
from tests.service.live import live_server
from tests.service.postgres import postgres_programs, running_postgres
from virtface_service.samples import write_samples
from virtface_training.recipes.settings import Recipe

# Not SiLU: there the last bias feeds a BatchNorm, so its gradient is rounding noise, which differs between CPUs.
TINY = [
    *("backbone.size=16", "backbone.widths=[8,16]", "backbone.blocks=[0,1]", f"backbone.dimension={DIMENSION}"),
    *("backbone.dropout=0.1", "data.aligned=true", "data.holdout=0.3", "schedule.epochs=3", "schedule.batch_size=16"),
    *("schedule.warmup_steps=2", "run.threads=1", "run.device=cpu", "run.precision=float32", "pack.name=tiny"),
    *("backbone.window=0.75", "head.scale=16", "head.angle=45", "head.margin=0.2"),
    *("optimizer.average=0.9", "schedule.accumulate=2"),
    *("pack.licence=Apache-2.0", "pack.training_data=Drawn faces"),
]


def freeze(checkout, out, work):
    out.mkdir()
    manual.write_examples(checkout, out / "examples")
    Image.fromarray(astronaut()).crop((128, 16, 320, 240)).save(out / "astronaut.jpg", quality=85)
    write_samples(work / "samples")
    recorded = {
        "packs": offer.pack_ids(),
        "command-line": offer.command_line(),
        "command-answers": offer.command_answers(work / "samples", work / "commands"),
        "http": offer.http_api(work / "samples", work / "http"),
        "training-answers": freeze_run(out, work),
        "recipes": recipe_settings(),
    }
    for name, facts in recorded.items():
        promised = manual.documented(sorted(set(facts)), checkout)
        (out / f"{name}.txt").write_text("".join(f"{fact}\n" for fact in promised), encoding="utf-8")
    answer_of("embed", out / "astronaut.jpg", "--model", out / "pack", "--out", out / "faces.npz")

    stored = {"sqlite": fill(out, work, "--data-dir", work / "sqlite")}
    answer_of("backup", out / "backup.zip", "--data-dir", work / "sqlite")
    shutil.make_archive(out / "data-folder", "zip", work / "sqlite")
    with running_postgres() as postgres:
        url = postgres.new_database()
        stored["postgresql"] = fill(out, work, "--data-dir", work / "replica", "--database-url", url)
        dump = subprocess.check_output([postgres_programs() / "pg_dump", "--no-owner", "--inserts", url])
        (out / "postgresql.sql.gz").write_bytes(gzip.compress(dump))
    (out / "stored.json").write_text(json.dumps(stored, ensure_ascii=False) + "\n", encoding="utf-8")


def freeze_run(out, work):
    """A run stopped in its first epoch, and the weights and the pack that it went on to."""
    draw_faces(work / "start/faces")
    train = ("train", "--data", work / "start/faces", "--resume", "--out")
    settings = [word for setting in (*TINY, "run.minutes=1e-9") for word in ("--set", setting)]
    for _ in range(3):
        answer_of(*train, work / "run", "smoke", *settings)
    shutil.copytree(work / "run", work / "start/run", ignore=shutil.ignore_patterns("cache", "pack-*", "tensorboard"))
    shutil.make_archive(out / "mid-run", "zip", work / "start")
    yield from offer.command_answer("train", *train, work / "run", "--set", "run.minutes=none")
    yield from offer.command_answer("export", "export", work / "run", "--out", out / "pack")
    photos = offer.few_people(work / "samples", work / "prepare")
    yield from offer.command_answer("prepare", "prepare", photos, work / "crops", "--model", offer.MODEL)
    weights = torch.load(work / "run/checkpoint.pt")["backbone"]
    np.savez_compressed(out / "final-weights.npz", **{name: tensor.numpy() for name, tensor in weights.items()})


def draw_faces(folder):
    random = np.random.default_rng(0)
    for person in range(24):
        ground, skin, eyes, lips = (tuple(colour) for colour in random.integers(256, size=(4, 3)).tolist())
        (folder / f"p{person}").mkdir(parents=True)
        for number, (x, y) in enumerate(random.integers(-4, 5, (4, 2)).tolist()):
            face = Image.new("RGB", (112, 112), ground)
            draw = ImageDraw.Draw(face)
            draw.ellipse((16 + x, 8 + y, 96 + x, 110 + y), skin)
            draw.circle((38 + x, 52 + y), 6, eyes)
            draw.circle((74 + x, 52 + y), 6, eyes)
            draw.line((42 + x, 92 + y, 70 + x, 92 + y), lips, 5)
            face.save(folder / f"p{person}/{number}.png", optimize=True)


def recipe_settings():
    """The words after `virtface train` that name each recipe, each key, and each choice for a key."""
    yield from (path.stem for path in (files("virtface_training") / "recipes").glob("*.toml"))
    yield "smoke --set seed=0"
    for title, section in Recipe.model_json_schema()["$defs"].items():
        for key, schema in section["properties"].items():
            for value in schema.get("enum", [schema["default"]]):
                text = "none" if value is None else json.dumps(value, separators=(",", ":"))
                yield f"smoke --set {title.removesuffix('Spec').lower()}.{key}={text}"


def fill(out, work, *place):
    """Three galleries on two packs, with every kind of person, face and key."""
    keys = {
        "admin": ("admin",),
        "door": ("match", "--expires", "2099-01-31T18:00:00Z"),
        "reader": ("read", "--gallery", "staff"),
        "scraper": ("metrics",),
        "revoked": ("write",),
    }
    secrets = {name: answer_of("keys", "create", name, "--scope", *how, *place)["key"] for name, how in keys.items()}
    answer_of("keys", "revoke", secrets["revoked"], *place)
    answer_of("reembed", "--model", out / "pack", *place)
    photo, mirrored = out / "astronaut.jpg", work / "mirrored.jpg"
    ImageOps.mirror(Image.open(photo)).save(mirrored)
    with live_server(*place[1:]) as server, connect(server, secrets["admin"]) as http:

        def send(method, path, **body):
            return http.request(method, f"/v1/galleries/{path}", **body).raise_for_status().json()

        model = send("PUT", "staff", json={"fmr": 0.001, "fpir": 0.05})["model"]
        send("PUT", "empty", json={"store_crops": False, "protected": True, "unique": True})
        send("PUT", "Gäste", json={"retention_days": 36_500})
        send("POST", "staff/people/eileen/faces", content=photo.read_bytes())
        send("POST", "Gäste/people/eileen/faces", content=mirrored.read_bytes())
        send("PATCH", "staff/people/eileen", json={"name": "Eileen Collins", "metadata": {"floor": 3, "a": [None]}})
        for seed, person in enumerate(("Zoë 李", "Zoë 李", "o'hara; --", "left")):
            send("POST", f"staff/people/{person}/faces?force=true", json={"model": model, "embedding": vector(seed)})
        send("PATCH", "staff/people/Zoë 李", json={"expires_at": "2099-01-31T18:00:00Z"})
        http.delete("/v1/galleries/staff/people/left").raise_for_status()
        (finding,) = send("GET", "staff/review")["mislabelled"]
        http.post("/v1/galleries/staff/review/dismiss", json={"id": finding["id"]}).raise_for_status()
    answer_of("reembed", "Gäste", "--model", work / "start/run/pack", *place)
    with live_server(*place[1:]) as server:
        return {"secrets": secrets, "keys": answer_of("keys", "list", *place), "contents": contents(server, secrets)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(HF_HUB_OFFLINE="1", XDG_CACHE_HOME=scratch, XDG_DATA_HOME=scratch)
        freeze(Path(sys.argv[1]), Path(sys.argv[2]), Path(scratch))
