"""`virtface evaluate`, `calibrate` and `models quantize`: each measures a pack on labelled photos."""

import os
import re
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from virtface_models.errors import InvalidRequest
from virtface_models.options import FaceChoice
from virtface_models.terminal import note, progress, say, say_json, say_result
from virtface_service.cli import options

if TYPE_CHECKING:
    from virtface_models.engine import FaceEngine
    from virtface_models.labelled.embedded import LabelledFaces
    from virtface_models.packs.pack import Pack

commands = typer.Typer()

_MOST_NOTES = 20

Face = Annotated[FaceChoice, typer.Option("--face", help="Which face is the labelled one, in a photo of several.")]


@commands.command("evaluate")
def evaluate_command(
    context: typer.Context,
    images: Annotated[
        Path | None, typer.Option(help="The photos, as <person>/<photo> or as the pair list names them.")
    ] = None,
    pairs: Annotated[Path | None, typer.Option(help="A pair list: LFW's layout, or `path, path, same`.")] = None,
    groups: Annotated[Path | None, typer.Option(help="Rows of `person, group`, for error rates by group.")] = None,
    report: Annotated[Path | None, typer.Option(help="Write curves and the worst errors to this HTML file.")] = None,
    encoding: Annotated[str | None, typer.Option(help="That of --pairs and --groups. Default: detected.")] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(envvar="VIRTFACE_MODEL", help=f"{options.PACK_HELP} Repeat it to compare packs with the first."),
    ] = None,
    fmr: options.Fmr = None,
    threshold: options.Threshold = None,
    face: Face = "center",
    aligned: options.Aligned = False,
    live: Annotated[Path | None, typer.Option(help="In place of --images: a camera's frames of live people.")] = None,
    attacks: Annotated[Path | None, typer.Option(help="With --live: its frames of prints and screens.")] = None,
    liveness_threshold: options.LivenessThreshold = options.LIVENESS_THRESHOLD,
    device: options.Device = "cpu",
    *,
    site: options.Records,
    as_json: options.Json = False,
) -> None:
    """Measure packs' accuracy and error rates on labelled photos, or the liveness check's on a camera's frames.

    Example: virtface evaluate --model sface --images lfw --pairs pairs.txt --report lfw.html
    """
    from virtface_models.engine import FaceEngine
    from virtface_models.evaluation.comparison import Comparison
    from virtface_models.evaluation.evaluate import Evaluation
    from virtface_models.evaluation.liveness import measure_liveness
    from virtface_models.labelled.groups import read_groups
    from virtface_models.labelled.pairs import read_pairs
    from virtface_models.pipeline.decide import decide
    from virtface_models.reports.evaluation import write_report
    from virtface_models.reports.findings import comparison_table, evaluation_tables, summary

    if model and (origin := context.get_parameter_source("model")) and origin.name == "ENVIRONMENT":
        model = [os.environ["VIRTFACE_MODEL"]]  # one path, which a list's reader would split at its spaces
    if live and attacks:
        if any((images, pairs, groups, report, aligned)) or (fmr, threshold) != (None, None) or len(model or ()) > 1:
            raise InvalidRequest(
                "--live and --attacks take --liveness-threshold. Measure matching in a run of its own."
            )
        pack = site.pack(model[0]) if model else None
        engine = FaceEngine(pack, device=device, liveness_threshold=liveness_threshold)
        with progress("Checking") as advance:
            rates = measure_liveness(engine, live, attacks, progress=advance)
        say_result(as_json, rates.to_json(), *rates.lines())
        return
    if live or attacks or not images:
        raise InvalidRequest("Give --images to measure matching, or both --live and --attacks to measure liveness.")
    pair_list = read_pairs(pairs, images, encoding=encoding) if pairs else None
    photos = pair_list.photos if pair_list else _photos_in(images)
    if groups and pair_list and not pair_list.people_known:
        raise InvalidRequest("--groups needs each person's photos in a folder of their own, as the pair list has them.")
    group_of = read_groups(groups, (person for person, _ in photos), encoding=encoding) if groups else None
    if report and (report.is_dir() or (report.exists() and report.suffix.lower() not in (".html", ".htm"))):
        raise InvalidRequest(f"{report} exists and is no HTML file. Give --report a new name, such as report.html.")
    engines = [FaceEngine(site.pack(name), device=device) for name in model or ()] or [FaceEngine(device=device)]
    # A pair list may not say who is who, and the folders' names are then all there is.
    owners = [person if not pair_list or pair_list.people_known else path.parent.name for person, path in photos]
    unseen, seen = _unseen([engine.pack for engine in engines], owners)
    photos = list(compress(photos, unseen))
    if pair_list and seen:
        kept = {path for _, path in photos}
        pair_list = replace(pair_list, photos=photos, pairs=[p for p in pair_list.pairs if {p.a, p.b} <= kept])
        if len({pair.same for pair in pair_list.pairs}) < 2:
            raise InvalidRequest(f"Without those people, {pairs} no longer has both kinds of pairs. List other people.")
    # A wrong rate or threshold is refused before the long work.
    decide(engines[0].pack, fmr=fmr, threshold=0 if threshold is None else threshold)

    sets = ((engine.pack, _embedded(engine, photos, face, aligned)) for engine in engines)
    results = [Evaluation(*each, pair_list, groups=group_of, fmr=fmr, threshold=threshold) for each in sets]
    comparison = Comparison(results, fmr) if len(results) > 1 else None
    if as_json:
        say_json((comparison or results[0]).to_json() | {"people_trained_on": seen})
    else:
        for result in results:
            for sentence in summary(result):
                say(sentence)
            for table in evaluation_tables(result):
                say()
                table.say()
            if comparison:
                say()
        if comparison:
            comparison_table(comparison).say()
    if report:
        write_report(report, comparison or results[0])
        note(f"Wrote {report}. It shows faces, so keep it as private as the photos.")


@commands.command("calibrate")
def calibrate_command(
    images: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="Photos like those you will see, as <person>/<photo>.")
    ] = None,
    gallery: Annotated[
        str | None,
        typer.Option(help="In place of DIR: this gallery's people, with its pack or an uncalibrated --model."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The new pack's folder. Default: <name>-calibrated.")] = None,
    source: Annotated[str | None, typer.Option(help="What these photos are, in words, for the pack to state.")] = None,
    fmr: options.Fmr = None,
    face: Face = "center",
    aligned: options.Aligned = False,
    *,
    site: options.Embedders,
    as_json: options.Json = False,
) -> None:
    """Measure a pack's thresholds on your own photos or on a gallery, and write a new pack with the same id.

    Example: virtface calibrate staff-photos --model sface --fmr 1e-4 --out sface-staff
    """
    from virtface_models.engine import FaceEngine
    from virtface_models.evaluation.calibrate import recalibrate
    from virtface_models.evaluation.conventions import require_best_convention
    from virtface_models.labelled.folders import person_name
    from virtface_models.packs.importing import IMPORTED
    from virtface_models.packs.pack import require_empty
    from virtface_models.pipeline.decide import DEFAULT_FMR, check_rate
    from virtface_models.reports.findings import say_calibration

    fmr = check_rate("fmr", DEFAULT_FMR if fmr is None else fmr)
    named = None if site.model is None else site.pack(site.model)
    with ExitStack() as stack:
        if gallery is not None and images is None:
            from virtface_service.galleries.model_change.labelled import labelled_faces

            deployment = stack.enter_context(replace(site, model=None).open())
            if not (row := deployment.galleries.find(gallery)).faces:
                raise InvalidRequest("The gallery has no faces to measure. Enrol its people first.")
            stored = labelled_faces(deployment.database, row, own := deployment.packs.of(row))
            if named and named.calibration:
                note(f"The gallery is measured with its own pack, {own.name}, as {named.name} has thresholds.")
            wanted = named if named and not named.calibration else own
            engine, origin = FaceEngine(wanted, device=site.device), f"The gallery {gallery}"
        elif images is not None and gallery is None:
            photos = _photos_in(images)
            engine, origin = FaceEngine(named, device=site.device), f"The folder {images.resolve().name}"
        else:
            raise InvalidRequest("Give either a folder of <person>/<photo> or --gallery.")
        out = out or Path(re.sub(r"\W+", "-", engine.pack.name[:50]).strip("-") + "-calibrated")
        require_empty(out)
        unseen, seen = _unseen([engine.pack], [person for person, _ in photos] if images else stored.people)
        if images:
            faces = _embedded(engine, list(compress(photos, unseen)), face, aligned)
        else:
            faces = stored.where(unseen)
            faces = faces if engine.pack.id == own.id else faces.embedded_by(engine)
            if not faces.found.any():
                raise InvalidRequest("The gallery stores no crops for another model to embed. Give a folder of photos.")
        if engine.pack.manifest.description.startswith(IMPORTED):
            require_best_convention(engine, faces)
        pack, result = recalibrate(engine, faces, out, source=person_name(source or origin), fmr=fmr)
    if as_json:
        left_out = {"skipped": faces.skipped_json(), "people_trained_on": seen}
        say_json({"model": pack.id, "pack": str(out), **result.to_json(), **left_out})
        return
    say_calibration(result)
    use = f"Apply it with: virtface reembed {gallery} --model {out}" if gallery else f"Use it with --model {out}"
    say(f"Wrote {out}, with the same id ({pack.id}). {use}")


def quantize_command(
    model: Annotated[str, typer.Argument(metavar="PACK", help=options.PACK_HELP)],
    images: Annotated[Path, typer.Option(help="Photos like those you will see, as <person>/<photo>.")],
    out: Annotated[Path, typer.Option(help="The new pack's folder.")],
    fmr: options.Fmr = None,
    face: Face = "center",
    aligned: options.Aligned = False,
    *,
    site: options.Records,
    as_json: options.Json = False,
) -> None:
    """Write a faster int8 pack with its own id and thresholds, and measure its accuracy before and after.

    Example: virtface models quantize sface --images staff-photos --out sface-int8
    """
    import numpy as np
    from PIL import Image

    from virtface_models.engine import FaceEngine
    from virtface_models.evaluation.calibrate import recalibrate
    from virtface_models.evaluation.comparison import Comparison
    from virtface_models.evaluation.evaluate import Evaluation
    from virtface_models.labelled.folders import person_name
    from virtface_models.packs.pack import require_empty
    from virtface_models.packs.quantizing import RANGE_FACES, check_quantizable, quantize
    from virtface_models.pipeline.decide import DEFAULT_FMR, check_rate
    from virtface_models.pipeline.embed import network_input
    from virtface_models.reports.findings import comparison_table, say_calibration, summary

    wanted = check_rate("fmr", DEFAULT_FMR if fmr is None else fmr)
    require_empty(out)
    original, photos = site.pack(model), _photos_in(images)
    check_quantizable(original)
    photos = list(compress(photos, _unseen([original], [person for person, _ in photos])[0]))
    engine = FaceEngine(original)
    faces = _embedded(engine, photos, face, aligned)
    before = Evaluation(original, faces, fmr=fmr)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(faces.found))[:RANGE_FACES].tolist()
    crops = [Image.fromarray(engine.face(faces.paths[row], face=face, aligned=aligned).crop) for row in rows]
    inputs = network_input(crops, original.manifest.input)
    note(f"Quantising, with the ranges that {len(rows)} of these faces give.")
    with tempfile.TemporaryDirectory() as folder:
        draft = FaceEngine(quantize(original, inputs, Path(folder), name=f"{original.name[:195]}-int8"))
        anew = _embedded(draft, list(zip(faces.people, faces.paths, strict=True)), face, aligned)
        after = Evaluation(draft.pack, anew, fmr=fmr)
        comparison = Comparison([before, after], fmr)
        source = person_name(f"The folder {images.resolve().name}")
        pack, result = recalibrate(draft, anew, out, source=source, fmr=wanted)
    if as_json:
        measured = {"comparison": comparison.to_json(), **result.to_json(), "skipped": faces.skipped_json()}
        say_json({"model": pack.id, "pack": str(out), **measured})
        return
    for evaluation in (before, after):
        say(summary(evaluation)[0])
    say()
    comparison_table(comparison).say()
    say()
    say_calibration(result)
    say(f"Wrote {out}, with a new id ({pack.id}). Use it with --model {out}")
    say(f"Galleries keep their own pack until you run: virtface reembed --model {out}")


def _photos_in(folder: Path) -> list[tuple[str, Path]]:
    from virtface_models.labelled.folders import labelled_folder

    photos, loose = labelled_folder(folder)
    if loose:
        note(f"Files in no person's folder are left out: {len(loose):,}, such as {loose[0]}")
    return photos


def _unseen(packs: list["Pack"], people: list[str]) -> tuple[list[bool], int]:
    """Which of `people` no pack was trained on, and how many others there are. On those, any model looks good."""
    if seen := set[str]().union(*(pack.manifest.has_seen(people) for pack in packs)):
        said = f"The model was trained on {len(seen):,} of these {len(set(people)):,} people, such as {min(seen)}"
        cure = "Rename any who only share a name with its people."
        if len(set(people) - seen) < 2:
            raise InvalidRequest(f"{said}, so too few are left to measure it. Give photos of others. {cure}")
        note(f"{said}, so they are left out. {cure}")
    return [person not in seen for person in people], len(seen)


def _embedded(engine: "FaceEngine", photos: list[tuple[str, Path]], face: FaceChoice, aligned: bool) -> "LabelledFaces":
    from virtface_models.labelled.embedded import embed_labelled

    with progress("Embedding") as advance:
        faces = embed_labelled(engine, photos, face=face, aligned=aligned, progress=advance)
    for path, reason in faces.skipped[:_MOST_NOTES]:
        note(f"{path}: {reason}")
    if len(faces.skipped) > _MOST_NOTES:
        note(f"{len(faces.skipped) - _MOST_NOTES:,} more files gave no face. --json lists them all.")
    return faces
