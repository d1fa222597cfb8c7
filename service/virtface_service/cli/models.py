"""`virtface models`: list, show, pull, import and quantize model packs."""

import re
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from virtface_models.errors import InvalidPack, InvalidRequest
from virtface_models.terminal import note, say, say_json, say_result
from virtface_service.cli.measure import quantize_command
from virtface_service.cli.options import Json

if TYPE_CHECKING:
    from virtface_models.packs.pack import Manifest

commands = typer.Typer(
    name="models",
    help="List, show, download, import and quantise model packs.\n\nExample: virtface models show sface",
    no_args_is_help=True,
    rich_markup_mode=None,
)

_SHOWN_RATES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6)

Name = Annotated[str, typer.Argument(metavar="[MODEL]", help="A pack's name or folder.")]


@commands.command("list")
def list_packs(as_json: Json = False) -> None:
    """List the packs that have a name. Uses no network.

    Example: virtface models list
    """
    from virtface_models.packs.catalog import DEFAULT, SFACE, named_manifest, pack_names
    from virtface_models.reports.figure_table import Table

    packs: list[dict[str, Any]] = [
        _facts(named_manifest(name)) | {"local": name != DEFAULT or SFACE.local() is not None} for name in pack_names()
    ]
    if as_json:
        say_json({"items": packs})
        return
    rows = [
        [pack["name"], pack["id"], "here" if pack["local"] else "not downloaded", pack["licence"]] for pack in packs
    ]
    Table("Packs", ["Name", "Id", "Weights", "Terms"], rows).say()


@commands.command()
def show(model: Name = "sface", as_json: Json = False) -> None:
    """Show a pack's terms, accuracy and thresholds. Uses no network.

    Example: virtface models show virtface-s2
    """
    from virtface_models.packs.catalog import load_pack, named_manifest, pack_names

    _describe(named_manifest(model) if model in pack_names() else load_pack(model).current, as_json)


@commands.command()
def pull(model: Name = "sface", as_json: Json = False) -> None:
    """Download a pack's weights and the detector, so that no later command needs the network.

    `virtface models pull liveness` downloads the two files of the liveness check.

    Example: virtface models pull sface
    """
    from virtface_models.packs.catalog import DEFAULT, SFACE, YUNET, load_pack
    from virtface_models.packs.hub import LONG_PATIENCE
    from virtface_models.pipeline.liveness import LIVENESS_FILES

    if model == "liveness":
        files = [file.fetch(patience=LONG_PATIENCE) for file in LIVENESS_FILES]
    else:
        weights = SFACE.fetch(patience=LONG_PATIENCE) if model == DEFAULT else load_pack(model).weights
        files = [weights, YUNET.fetch(patience=LONG_PATIENCE)]
    say_result(as_json, {"model": model, "files": list(map(str, files))}, *(f"Ready: {file}" for file in files))


@commands.command("import")
def import_pack(
    file: Annotated[
        str,
        typer.Argument(help="An ONNX model that turns an aligned face into a vector: a path, or hf://OWNER/REPO/FILE."),
    ],
    out: Annotated[
        Path | None, typer.Option(help="The new pack's folder. Default: the file's or repository's name.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The pack's name. Default: the file's or repository's name.")] = None,
    licence: Annotated[str, typer.Option("--licence", "--license", help="The terms of the weights.")] = "Unknown",
    training_data: Annotated[str, typer.Option(help="What it was trained on.")] = "Unknown",
    channels: Annotated[
        Literal["RGB", "BGR"], typer.Option(case_sensitive=False, help="The order it expects.")
    ] = "RGB",
    size: Annotated[int | None, typer.Option(help="The input's side. Default: the model's own, or 112.")] = None,
    mean: Annotated[
        str | None,
        typer.Option(
            help="Taken from pixels of 0-255: one number or three. Default: 127.5, or 0 if the model does it."
        ),
    ] = None,
    std: Annotated[
        str | None,
        typer.Option(help="Then divided by: one number or three. Default: 127.5, or 1 if the model does it."),
    ] = None,
    revision: Annotated[str | None, typer.Option(help="With hf://, a commit, tag or branch. Default: main.")] = None,
    sha256: Annotated[str | None, typer.Option(help="Refuse a file that does not have this hash.")] = None,
    as_json: Json = False,
) -> None:
    """Wrap an ArcFace-style ONNX file as a pack.

    Example: virtface models import w600k_r50.onnx --out arcface --licence "Non-commercial research"
    """
    from virtface_models.labelled.folders import person_name
    from virtface_models.packs.hub import borrowed, split_address
    from virtface_models.packs.importing import MOST_BYTES, import_onnx
    from virtface_models.packs.pack import file_hash, require_empty

    on_hub = file.startswith("hf://")
    if revision and not on_hub:
        raise InvalidRequest("--revision is for a file on the hub, given as hf://OWNER/REPO/FILE.")
    if sha256 is not None and not re.fullmatch("[0-9a-fA-F]{64}", sha256):
        raise InvalidRequest(f"--sha256 takes 64 hexadecimal digits, not {sha256!r:.80}.")
    stem = split_address(file)[0].partition("/")[2] if on_hub else Path(file).stem
    out, revision = out or Path(stem), revision or "main"
    means, spreads = _numbers("--mean", mean), _numbers("--std", std)
    require_empty(out)
    with borrowed(file, revision, most_bytes=MOST_BYTES) if on_hub else nullcontext(Path(file)) as path:
        found = file_hash(path) if sha256 or on_hub else None
        if sha256 and found != sha256.lower():
            raise InvalidPack(f"{file} has the SHA-256 {found}, not {sha256}. Nothing was imported.")
        pack = import_onnx(
            path,
            out,
            name=name or person_name(stem),
            licence=licence,
            training_data=training_data,
            channels=channels,
            size=size,
            mean=means,
            std=spreads,
            origin=f"{file} at {revision}, SHA-256 {found}" if on_hub else None,
        )
    _describe(pack.manifest, as_json)
    note(f"Wrote {out}. A wrong input convention gives no error, so check the pack with `virtface evaluate`.")


commands.command("quantize")(quantize_command)


def _numbers(flag: str, text: str | None) -> list[float] | None:
    if text is None:
        return None
    try:
        numbers = [float(part) for part in text.replace(",", " ").split()]
    except ValueError:
        numbers = []
    if len(numbers) not in (1, 3):
        raise InvalidRequest(f"{flag} takes one number or three, such as 127.5 or 104,117,123; not {text!r}.")
    return numbers


def _facts(manifest: "Manifest") -> dict[str, Any]:
    facts = {"id": manifest.pack_id(), **manifest.model_dump(exclude={"calibration", "regions", "trained_on"})}
    return facts | {"calibration": manifest.calibration and manifest.calibration.summary()}


def _describe(manifest: "Manifest", as_json: bool) -> None:
    from virtface_models.reports.figure_table import Table, rate_text

    curve = manifest.calibration
    thresholds = [
        {"fmr": fmr, "threshold": at, "extrapolated": curve.is_extrapolated(at), "miss_rate": curve.miss_rate(at)}
        for fmr in _SHOWN_RATES
        if curve
        for at in [curve.threshold_for(fmr)]
    ]
    if as_json:
        say_json(_facts(manifest) | {"thresholds": thresholds})
        return
    given = manifest.input
    say(f"{manifest.name} ({manifest.pack_id()}). {manifest.description}".rstrip())
    say(f"Input: {given.size}×{given.size} {given.channels}, (pixel - {given.mean}) / {given.std}")
    say(f"Dimension: {manifest.dimension}")
    say(f"Terms: {manifest.licence}")
    say(f"Training data: {manifest.training_data}")
    for measure, value in manifest.accuracy.items():
        say(f"Accuracy, {measure}: {value:.2%}")
    if manifest.fine_tuning:
        say(f"Fine-tuning: {manifest.fine_tuning.verdict}")
    if curve is None:
        say("No measured error rates: run `virtface calibrate` on labelled photos, or give a threshold with each use.")
        return
    say(f"Calibration {curve.id}: {curve.source}")
    rows = [
        [rate_text(t["fmr"]), f"{t['threshold']:.3f}", missed, "no" if t["extrapolated"] else "yes"]
        for t in thresholds
        for missed in ["unknown" if t["miss_rate"] is None else f"{t['miss_rate']:.1%}"]
    ]
    Table(curve.basis(), ["fmr", "Threshold", "Misses", "Measured"], rows).say()
