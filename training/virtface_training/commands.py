"""`prepare`, `train` and `export`. PyTorch is imported only when one of them runs."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer

from virtface_models.errors import Unavailable
from virtface_models.terminal import note, progress, say_result

commands = typer.Typer()
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

_STOPPED_BY_SIGNAL = 130


@commands.command()
def prepare(
    source: Annotated[Path, typer.Argument(help="Photos as SOURCE/<person>/<photo>.")],
    target: Annotated[Path, typer.Argument(help="Where the crops go. Run it again to go on or to add new photos.")],
    model: Annotated[str | None, typer.Option(help="The pack that looks for mislabelled photos.")] = None,
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cpu",
    json: Json = False,
) -> None:
    """Detect and align photos into training crops.

    Example: virtface prepare photos/ crops/
    """
    from virtface_training.prepare.preparation import prepare as run

    with progress("Aligning") as advance:
        result = run(source, target, model=model, device=device, progress=advance)
    say_result(json, result.to_json(), *result.lines())


@commands.command()
def train(
    data: Annotated[
        list[Path],
        typer.Option(help="Photos or crops as DIR/<person>/<photo>, or a RecordIO folder. Repeat it to join sets."),
    ],
    out: Annotated[Path, typer.Option(help="A new folder for the run. It ends holding pack/ and report.html.")],
    recipe: Annotated[
        str | None,
        typer.Argument(
            help="A built-in recipe, such as smoke or gpu, or a TOML file. Default: small, or finetune with --init."
        ),
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one key of the recipe.")
    ] = None,
    init: Annotated[
        str | None, typer.Option(help="Start from a pack, a checkpoint or an arcface_torch state dict.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the run's checkpoint, if it has one.")] = False,
    json: Json = False,
) -> None:
    """Train a model and export it as a calibrated pack.

    Example: virtface train smoke --data samples --out runs/smoke
    """
    from virtface_training.recipes.reader import load_recipe, recipe_names, with_settings

    # A built-in recipe may have changed since the run began, so the run's own counts.
    if resume and recipe in (None, *recipe_names()) and (out / "checkpoint.pt").is_file():
        require_torch()
        from virtface_training.run.checkpoint import read_checkpoint

        note(f"Going on by the recipe that {out} began with.")
        own = read_checkpoint(out).recipe.model_dump()
        if recipe or init:  # Then only this command's `run.*` keys count, so that an earlier time limit is lifted.
            own["run"] = load_recipe(recipe or "finetune").run.model_dump()
        chosen = with_settings(own, settings or ())
    else:
        chosen = load_recipe(recipe or ("finetune" if init else "small"), settings or ())
        require_torch()
    from virtface_training.run.outcome import advice
    from virtface_training.run.trainer import train as run

    outcome = run(chosen, data, out, init=init, resume=resume)
    if outcome is None:
        return
    ending = [f"Report: {outcome.report}", advice(outcome.pack)] if outcome.pack else []
    say_result(json, outcome.to_json(), *outcome.summary, *ending)
    if outcome.pack is None:
        raise typer.Exit(_STOPPED_BY_SIGNAL)


@commands.command()
def export(
    run: Annotated[Path, typer.Argument(help="A run's folder, or a checkpoint.")],
    out: Annotated[Path, typer.Option(help="A new folder for the pack.")],
    json: Json = False,
) -> None:
    """Export a checkpoint as a pack, checked against PyTorch.

    Example: virtface export runs/smoke --out packs/smoke
    """
    require_torch()
    from virtface_training.run.export import export_pack
    from virtface_training.run.outcome import describe_thresholds

    pack = export_pack(run, out)
    curves, tuned = pack.calibration, pack.manifest.fine_tuning
    lines = [f"Wrote the pack {pack.id} to {out}.", *([tuned.verdict] if tuned else []), describe_thresholds(curves)]
    say_result(json, {"pack": str(out), "id": pack.id, "calibrated": curves is not None}, *lines)


def try_training(device: str, scratch: Path) -> dict[str, Any]:
    """The training part of `virtface check`, in its own process: beside FAISS, PyTorch's OpenMP crashes on macOS."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    require_torch()
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_try_training, device, scratch).result()


def _try_training(device: str, scratch: Path) -> dict[str, Any]:
    from virtface_training.run import trial

    return trial.try_training(device, scratch)


def require_torch() -> None:
    if missing := [name for name in ("torch", "onnxscript", "tensorboard") if find_spec(name) is None]:
        raise Unavailable(f"Training needs {', '.join(missing)}. In the checkout, run: pip install '.[train]'")
