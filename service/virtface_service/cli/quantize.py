"""`virtface models quantize`: write an int8 pack, and measure it against the pack that it was made from."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from virtface_models.terminal import note, say, say_json
from virtface_service.cli.measure import Face, embedded, photos_in
from virtface_service.cli.options import Aligned, Fmr, Json


def quantize_command(
    model: Annotated[str, typer.Argument(metavar="PACK", help="A pack's name or folder.")],
    images: Annotated[Path, typer.Option(help="Photos like those you will see, as <person>/<photo>.")],
    out: Annotated[Path, typer.Option(help="The new pack's folder.")],
    fmr: Fmr = None,
    face: Face = "center",
    aligned: Aligned = False,
    as_json: Json = False,
) -> None:
    """Write a faster int8 pack with its own id and thresholds, and measure its accuracy before and after.

    Example: virtface models quantize sface --images staff-photos --out sface-int8
    """
    import numpy as np
    from PIL import Image

    from virtface_models.engine import FaceEngine
    from virtface_models.evaluation.calibrate import recalibrate
    from virtface_models.evaluation.comparison import compare_packs
    from virtface_models.evaluation.evaluate import evaluate
    from virtface_models.labelled.folders import person_name
    from virtface_models.packs.catalog import load_pack
    from virtface_models.packs.pack import require_empty
    from virtface_models.packs.quantizing import RANGE_FACES, check_quantizable, quantize
    from virtface_models.pipeline.decide import DEFAULT_FMR, check_rate
    from virtface_models.pipeline.embed import network_input
    from virtface_models.reports.findings import comparison_table, say_calibration, summary

    wanted = check_rate("fmr", DEFAULT_FMR if fmr is None else fmr)
    require_empty(out)
    original, photos = load_pack(model), photos_in(images)
    check_quantizable(original)
    engine = FaceEngine(original)
    faces = embedded(engine, photos, face, aligned)
    before = evaluate(original, faces, fmr=fmr)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(faces.found))[:RANGE_FACES].tolist()
    crops = [Image.fromarray(engine.face(faces.paths[row], face=face, aligned=aligned).crop) for row in rows]
    inputs = network_input(crops, original.manifest.input)
    note(f"Quantising, with the ranges that {len(rows)} of these faces give.")
    with tempfile.TemporaryDirectory() as folder:
        draft = FaceEngine(quantize(original, inputs, Path(folder), name=f"{original.name[:195]}-int8"))
        anew = embedded(draft, list(zip(faces.people, faces.paths, strict=True)), face, aligned)
        after = evaluate(draft.pack, anew, fmr=fmr)
        comparison = compare_packs([before, after], fmr)
        source, curves = person_name(f"The folder {images.resolve().name}"), original.manifest.pair_curves
        pack, result = recalibrate(draft, anew, out, source=source, fmr=wanted, earlier=curves)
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
