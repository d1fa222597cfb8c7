"""What the importable virtface offers, as one line for each fact. Those that a release documented must stay true."""

import io
import json
import re
import shutil
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import Literal, get_args, get_origin
from unittest.mock import patch

import httpx
from PIL import Image

from tests.commands import all_commands
from tests.service.live import live_server
from virtface_models.packs.catalog import NAMED, named_manifest
from virtface_service.cli import main
from virtface_service.settings import Settings

MODEL = "virtface-s1"
NEEDS = " needs "
"""Marks the one kind of fact that must not be added to something released: an argument that has to be given."""


def virtface(*words):
    """Runs a command in this process, and returns its exit status, output and notes."""
    output, notes = io.StringIO(), io.StringIO()
    with patch.object(sys, "argv", ["virtface", *map(str, words)]), redirect_stdout(output), redirect_stderr(notes):
        try:
            main()
        except SystemExit as stop:
            return stop.code, output.getvalue(), notes.getvalue()
    return 0, output.getvalue(), notes.getvalue()


def answer_of(*words):
    status, output, notes = virtface(*words, "--json")
    assert status == 0, notes
    return json.loads(output)


def broken_promises(released, offered):
    gone = [f"gone: {fact}" for fact in released if fact not in offered and NEEDS not in fact]
    demands = [fact for fact in offered if NEEDS in fact and fact.split(NEEDS)[0] in released]
    return sorted(gone + [f"new: {fact}" for fact in demands if fact not in released])


def pack_ids():
    yield from (f"the pack {name} has the id {named_manifest(name).pack_id()}" for name in NAMED)


def command_line():
    yield from (f"VIRTFACE_{name.upper()}" for name in Settings.model_fields)
    for words, command in all_commands().items():
        label = " ".join(("virtface", *words))
        yield label
        arguments = [one for one in command.params if one.param_type_name == "argument"]
        for one in command.params:
            for name in [f"argument {arguments.index(one)}"] if one in arguments else [*one.opts, *one.secondary_opts]:
                yield f"{label} {name}{' alone' if getattr(one, 'is_flag', False) else ''}"
                yield from (f"{label} {name} allows {choice}" for choice in _choices(one.type_descriptor.annotation))
                if one.multiple or one.nargs < 0:
                    yield f"{label} {name} repeats"
                if one.envvar:
                    yield f"{label} {name} reads {one.envvar}"
                if one.required:
                    yield f"{label}{NEEDS}{name}"


def _choices(annotation):
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return [choice for inner in get_args(annotation) for choice in _choices(inner)]


def command_answers(samples, folder):
    """Each command but those of training, run on real faces: its exit status and the fields of its JSON."""
    photos = few_people(samples, folder)
    one, same, other = photos / "s1/1.png", photos / "s1/3.png", photos / "s2/1.png"
    pairs, groups = folder / "pairs.csv", folder / "groups.csv"
    pairs.write_text("".join(f"s{n}/1.png,s{n}/2.png,1\ns{n}/1.png,s{n % 10 + 1}/2.png,0\n" for n in range(1, 11)))
    groups.write_text("".join(f"s{n},{'ab'[n % 2]}\n" for n in range(1, 11)))
    model, data = ("--model", MODEL), ("--data-dir", folder / "data")
    key = answer_of("keys", "create", *data)
    steps = {
        "verify, a match": ("verify", one, same, "--fmr", "1e-3", *model),
        "verify, no match": ("verify", one, other, *model),
        "verify, no photo": ("verify", one, pairs, *model),
        "verify, a wrong flag": ("verify", "--nonsense"),
        "embed": ("embed", one, pairs, *model),
        "embed to a file": ("embed", one, "--out", folder / "faces.npz", *model),
        "embed, no photo": ("embed", pairs, *model),
        "enroll": ("enroll", "staff", photos, *model, *data),
        "identify": ("identify", "staff", samples / "s1/5.png", *data),
        "identify, no photo": ("identify", "staff", pairs, *data),
        "calibrate": ("calibrate", photos, "--fmr", "0.01", "--out", folder / "calibrated", *model),
        "evaluate": ("evaluate", "--images", photos, "--groups", groups, *model),
        "evaluate pairs": ("evaluate", "--images", photos, "--pairs", pairs, *model),
        "evaluate two models": ("evaluate", "--images", photos, *model, "--model", folder / "calibrated"),
        "enroll, a dry run": ("enroll", "staff", photos, "--dry-run", *data),
        "review": ("review", "staff", *data),
        "cluster": ("cluster", photos, "--out", folder / "sorted", *model),
        "people add": ("people", "add", "staff", "ada", samples / "s11/1.png", "--force", *data),
        "people set": ("people", "set", "staff", "ada", "--name", "Ada", "--expires-at", "2099-01-31T18:00:00Z", *data),
        "people list": ("people", "list", "staff", *data),
        **{f"people {verb}": ("people", verb, "staff", "ada", *data) for verb in ("show", "similar", "export")},
        "people merge": ("people", "merge", "staff", "ada", "--into", "eve", *data),
        "people delete": ("people", "delete", "staff", "eve", *data),
        "people show, nobody": ("people", "show", "staff", "eve", *data),
        "galleries set": ("galleries", "set", "staff", "--retention-days", "30", "--fmr", "1e-3", *data),
        "galleries list": ("galleries", "list", *data),
        "galleries erase-expired": ("galleries", "erase-expired", *data),
        "reembed, a dry run": ("reembed", "--model", folder / "calibrated", "--dry-run", *data),
        "reembed": ("reembed", "--model", folder / "calibrated", "--force", *data),
        "keys create": ("keys", "create", "door", "--scope", "match", "--gallery", "staff", *data),
        "keys revoke": ("keys", "revoke", key["id"], *data),
        "keys list": ("keys", "list", *data),
        "backup": ("backup", folder / "backup.zip", *data),
        "restore, over a gallery": ("restore", folder / "backup.zip", *data),
        "restore": ("restore", folder / "backup.zip", "--replace", "--yes", *data),
        "models list": ("models", "list"),
        "models show": ("models", "show", MODEL),
        "models pull, offline": ("models", "pull", "sface"),
        "models import": ("models", "import", folder / "calibrated/embedder.onnx", "--out", folder / "imported"),
    }
    for label, words in steps.items():
        yield from command_answer(label, *words)


def command_answer(label, *words):
    status, output, _ = virtface(*words, "--json")
    yield f"{label}: exits with {status}"
    for line in output.splitlines():
        yield from _fields(f"{label}: ", json.loads(line))


def few_people(samples, folder):
    for person in range(1, 11):
        (folder / f"photos/s{person}").mkdir(parents=True)
        for number in (1, 2, 3):
            shutil.copy(samples / f"s{person}/{number}.png", folder / f"photos/s{person}")
    (folder / "photos/s1/broken.jpg").write_bytes(b"\xff\xd8\xff no photo")
    return folder / "photos"


def http_api(samples, folder):
    """The routes as OpenAPI has them, what they really answer, and the metrics."""
    door = answer_of("keys", "create", "--scope", "match", "--data-dir", folder)["key"]
    with (
        live_server(folder, "--model", MODEL, "--api-key", "admin") as server,
        httpx.Client(base_url=server.url, headers={"X-API-Key": "admin"}, timeout=60, trust_env=False) as http,
    ):
        yield from _routes(http.get("/openapi.json").json())
        for label, response in _tour(http, samples, {"X-API-Key": door}):
            kind = response.headers.get("content-type", "").split(";")[0]
            yield f"{label}: answers {response.status_code} {kind}".strip()
            if "x-request-id" in response.headers:
                yield f"{label}: has a request id"
            if kind.endswith("json"):
                yield from _fields(f"{label}: ", response.json())
                if response.is_error:
                    yield f"{label}: has the code {response.json()['code']}"
        metrics = http.get("/metrics").text
    yield from (f"metric {name} is a {kind}" for name, kind in re.findall(r"# TYPE (virtface_\w+) (\w+)", metrics))
    for name, labels in re.findall(r"^(virtface_\w+)\{(.*)\}", metrics, re.MULTILINE):
        for label, value in re.findall(r'(\w+)="([^"]*)"', labels):
            yield f"metric {name} has {label}" + (f"={value}" if label in ("stage", "route", "pool") else "")


def _tour(http, samples, door):
    one, same, other = ((samples / name).read_bytes() for name in ("s1/1.png", "s1/3.png", "s2/1.png"))
    blank = io.BytesIO()
    Image.new("RGB", (64, 64)).save(blank, "PNG")
    pair, staff, ada = {"image_a": one, "image_b": same}, "/v1/galleries/staff", "/v1/galleries/staff/people/ada"
    for page in ("/", "/docs", "/healthz", "/readyz", "/v1/model"):
        yield page, http.get(page)
    yield "verify", http.post("/v1/verify?crops=true", files=pair)
    yield "verify, a match key", http.post("/v1/verify", files=pair, headers=door)
    yield "preview", http.post("/v1/preview?size=64", content=one)
    yield "embeddings", (embedded := http.post("/v1/embeddings?crops=true", files=[("image", one), ("image", b"no")]))
    vector = {"model": embedded.json()["model"], "embedding": embedded.json()["results"][0]["faces"][0]["embedding"]}
    yield "new gallery", http.put(staff, json={"fmr": 0.001, "fpir": 0.01, "store_crops": True})
    yield "same gallery", http.put(staff)
    yield "enrol", (enrolled := http.post(f"{ada}/faces", content=one))
    yield "enrol an embedding", http.post(f"{ada}/faces", json=vector)
    yield "enrol another", http.post(f"{staff}/people/bob/faces", content=other)
    yield "rename", http.patch(ada, json={"name": "Ada", "metadata": {"floor": 3}})
    yield "galleries", http.get("/v1/galleries")
    yield "gallery", http.get(staff)
    yield "people", http.get(f"{staff}/people?limit=1")
    yield "person", http.get(ada)
    for action in (f"{staff}/identify", f"{ada}/verify"):
        yield action, http.post(f"{action}?crops=true", content=same)
        yield f"{action}, an embedding", http.post(action, json=vector)
        yield f"{action}, a match key", http.post(action, content=same, headers=door)
    face = f"{ada}/faces/{enrolled.json()['faces'][0]['id']}"
    yield "crop", http.get(f"{face}/image")
    yield "no key", http.get(staff, headers={"X-API-Key": "wrong"})
    yield "too weak a key", http.get(staff, headers=door)
    yield "no person", http.get(f"{staff}/people/nobody")
    yield "no method", http.put("/v1/verify")
    yield "no option", http.post("/v1/verify?nonsense=1", files=pair)
    yield "no face", http.post("/v1/verify", files=pair | {"image_b": blank.getvalue()})
    yield "no photo", http.post(f"{ada}/verify", content=b"no photo")
    yield "half a photo", http.post(f"{ada}/verify", content=one[:500])
    yield "another model", http.post(f"{ada}/verify", json=vector | {"model": "other"})
    yield "too many photos", http.post("/v1/embeddings", files=[("image", b"no")] * 65)
    for label, path in {"face": face, "person": ada, "gallery": f"{staff}?confirm=staff"}.items():
        yield f"delete a {label}", http.delete(path)


def _fields(path, value):
    if isinstance(value, dict):
        for name, inner in value.items():
            yield f"{path}.{name}"
            yield from _fields(f"{path}.{name}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _fields(f"{path}[]", inner)
    elif value is not None:
        yield f"{path} is {'text' if isinstance(value, str) else 'a boolean' if type(value) is bool else 'a number'}"


def _routes(document):
    def described(path, schema):
        if "$ref" in schema:
            schema = document["components"]["schemas"][schema["$ref"].split("/")[-1]]
        yield from (f"{path} allows {value}" for value in schema.get("enum", ()))
        for name, inner in schema.get("properties", {}).items():
            yield f"{path}.{name}"
            yield from described(f"{path}.{name}", inner)
        for inner in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
            yield from described(path, inner)
        if "items" in schema:
            yield from described(path, schema["items"])

    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield (label := f"{method.upper()} {path}")
            for option in operation.get("parameters", ()):
                if option["in"] == "query":
                    yield f"{label} ?{option['name']}"
                    yield from described(f"{label} ?{option['name']}", option["schema"])
                    if option.get("required"):
                        yield f"{label}{NEEDS}?{option['name']}"
            for kind, body in operation.get("requestBody", {}).get("content", {}).items():
                yield from described(f"{label} takes {kind} ", body.get("schema", {}))
            for status, answer in operation["responses"].items():
                for body in answer.get("content", {}).values() if status.startswith("2") else ():
                    yield from described(f"{label} answers ", body.get("schema", {}))
