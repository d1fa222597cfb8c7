"""`virtface models`: list, show, pull, import, export and quantize model packs."""

import re
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from virtface_models.errors import InvalidPack, InvalidRequest, Unavailable
from virtface_models.terminal import note, say, say_json, say_result
from virtface_service.cli.measure import quantize_command
from virtface_service.cli.options import PACK_HELP, Json, Records

if TYPE_CHECKING:
    from virtface_models.packs.pack import Manifest

commands = typer.Typer(
    name="models",
    help="List, show, download, import, export and quantise model packs.\n\nExample: virtface models show sface",
    no_args_is_help=True,
    rich_markup_mode=None,
)

_SHOWN_RATES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6)

Name = Annotated[str, typer.Argument(metavar="[MODEL]", help=PACK_HELP)]


@commands.command("list")
def list_packs(site: Records, as_json: Json = False) -> None:
    """List the packs that have a name, and those that the database holds.

    Example: virtface models list
    """
    from virtface_models.packs.catalog import DEFAULT, SFACE, named_manifest, pack_names
    from virtface_models.reports.figure_table import Table

    packs: list[dict[str, Any]] = [
        _facts(named_manifest(name)) | {"local": name != DEFAULT or SFACE.local() is not None} for name in pack_names()
    ]
    held: list[dict[str, Any]] = []
    try:
        if site.exists:
            with site.open(upgrade=False) as deployment:
                held = [_facts(manifest) | {"key": key} for key, manifest in deployment.packs.held().items()]
    except Unavailable as error:
        note(f"The database's packs are not listed. {error.detail}")
    if as_json:
        say_json({"items": packs, "held": held})
        return
    rows = [
        [pack["name"], pack["id"], "here" if pack["local"] else "not downloaded", pack["licence"]] for pack in packs
    ]
    Table("Packs", ["Name", "Id", "Weights", "Terms"], rows).say()
    if rows := [[p["name"], p["id"], p["key"], (p["calibration"] or {}).get("source", "none")] for p in held]:
        say()
        Table("In the database", ["Name", "Id", "Key", "Thresholds"], rows).say()


@commands.command()
def show(model: Name = "sface", *, site: Records, as_json: Json = False) -> None:
    """Show a pack's terms, accuracy and thresholds.

    Example: virtface models show virtface-s2
    """
    from virtface_models.packs.catalog import named_manifest, pack_names

    _describe(named_manifest(model) if model in pack_names() else site.pack(model).current, as_json)


@commands.command()
def pull(model: Name = "sface", as_json: Json = False) -> None:
    """Download a pack's weights and the detector, so that no later command needs the network.

    `virtface models pull liveness` downloads the two files of the liveness check. For hf://OWNER/REPO it takes
    what the hub has now.

    Example: virtface models pull sface
    """
    from virtface_models.packs.catalog import DEFAULT, SFACE, YUNET, load_pack
    from virtface_models.packs.hub import LONG_PATIENCE
    from virtface_models.packs.sharing import from_hub
    from virtface_models.pipeline.liveness import LIVENESS_FILES

    if model == "liveness":
        files = [file.fetch(patience=LONG_PATIENCE) for file in LIVENESS_FILES]
    elif model.startswith("hf://"):
        files = [from_hub(model, anew=True).weights, YUNET.fetch(patience=LONG_PATIENCE)]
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
    from virtface_models.packs.importing import import_onnx
    from virtface_models.packs.pack import MOST_BYTES, file_hash, require_empty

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
    note(f"Wrote {out}. `virtface calibrate` gives it thresholds, and checks its channel order and range.")


@commands.command("export")
def export_pack(
    model: Annotated[str, typer.Argument(metavar="PACK", help=PACK_HELP)],
    out: Annotated[Path, typer.Argument(metavar="OUT.zip", help="A new file, which --model then takes.")],
    site: Records,
    as_json: Json = False,
) -> None:
    """Write a pack as one file, with its curves and terms.

    Example: virtface models export runs/mine/pack mine.zip
    """
    from virtface_models.packs.sharing import write_zip

    write_zip(pack := site.pack(model), out)
    said = f"Wrote {pack.name} ({pack.id}) to {out}. Terms: {pack.manifest.licence}"
    say_result(as_json, {"model": pack.id, "file": str(out)}, said)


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
    thresholds: list[dict[str, Any]] = [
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
    if manifest.trained_on:
        say(f"Trained on {len(manifest.trained_on) // 8:,} people, whom `evaluate` and `calibrate` leave out.")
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
