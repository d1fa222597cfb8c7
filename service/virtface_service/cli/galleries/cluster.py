"""`virtface cluster`: unlabelled photos in, and a folder of people out."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, astuple
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from virtface_models.errors import InvalidRequest
from virtface_models.terminal import note, progress, say, say_json
from virtface_service.cli import options

if TYPE_CHECKING:
    from virtface_service.clustering.sorting import Seen, Sorting

commands = typer.Typer()


@commands.command()
def cluster(
    paths: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders of photos, at any depth.")],
    out: Annotated[Path, typer.Option(help="A new folder, for <person>/<photo>.")],
    min_photos: Annotated[int, typer.Option(min=1, help="Leave out people with fewer photos than this.")] = 2,
    report: Annotated[Path | None, typer.Option(help="Write where each face went, or why not, to this .csv.")] = None,
    fpir: Annotated[float | None, typer.Option(help="The wanted chance that a face links to any stranger.")] = None,
    threshold: options.Threshold = None,
    *,
    photo: options.UncheckedPhoto,
    site: options.Embedders,
    as_json: options.Json = False,
) -> None:
    """Sort unlabelled photos into people, for `enroll`, `calibrate` and `train`. The originals stay as they are.

    Example: virtface cluster archive/ --out people/
    """
    from virtface_models import FaceEngine
    from virtface_models.labelled.folders import photo_files
    from virtface_models.pipeline.decide import decide_search
    from virtface_service.clustering import folders, sorting

    columns = ("source", "x", "y", "width", "height", "person", "photo", "left_out")
    write_report = options.csv_report(report, "--report", columns)
    files = list({path.resolve(): path for path in photo_files(paths)}.values())
    if not files:
        raise InvalidRequest(f"There are no files in {', '.join(map(str, paths))}. Give folders of photos.")
    engine = FaceEngine(None if site.model is None else site.pack(site.model), device=site.device)
    decide_search(engine.pack, fpir=fpir, threshold=threshold, people=1)
    with folders.new_folder(out) as root:
        with progress("Embedding") as advance:
            found = sorting.find(engine, files, lambda path: engine.find(path, photo), advance)
        if not found.faces:
            first = found.left_out[0]
            raise InvalidRequest(f"No usable face was found. For example, {first.path}: {first.reason}")
        with progress("Comparing") as advance:
            result = sorting.sort(engine, found, fpir=fpir, threshold=threshold, fewest=min_photos, progress=advance)
        with progress("Copying") as advance:
            places = folders.write_people(root, result.people, advance)
    write_report(_rows(result, places))
    counts = {"photos": len(files), "people": len(result.people), "faces": len(places)}
    if as_json:
        left_out = [asdict(each) | {"path": str(each.path)} for each in result.left_out]
        say_json(
            {"out": str(out), "model": engine.pack.id, "threshold": result.threshold, **counts, "left_out": left_out}
        )
        return
    say(f"Wrote {out}: {len(places)} faces of {len(result.people)} people, from {len(files)} files.")
    if reasons := Counter(each.code for each in result.left_out):
        listed = ", ".join(f"{code} {number}" for code, number in reasons.most_common())
        say(f"Left out: {listed}. {f'{report} lists them' if report else '--report would list them'}.")
    if not result.people:
        note(f"warning: Nobody was found in {min_photos} photos. A higher --fpir links more faces.")


def _rows(result: "Sorting", places: "dict[Seen, str]") -> Iterator[tuple[object, ...]]:
    for person, faces in result.people.items():
        yield from ((str(face.path), *astuple(face.box), person, places[face], "") for face in faces)
    for each in result.left_out:
        yield (str(each.path), *(astuple(each.box) if each.box else [None] * 4), "", "", each.reason)
