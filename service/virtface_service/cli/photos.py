"""`virtface verify` and `virtface embed`: photos in, and nothing stored."""

from collections import Counter
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from virtface_models.errors import InvalidRequest, Unavailable, VirtfaceError
from virtface_models.options import FaceChoice, PhotoOptions
from virtface_models.terminal import note, progress, say, say_json
from virtface_service.cli import options

if TYPE_CHECKING:
    from virtface_models import Face, Verification
    from virtface_models.packs.pack import Pack

commands = typer.Typer()


@commands.command()
def verify(
    context: typer.Context,
    a: Annotated[Path, typer.Argument(help="A photo.")],
    b: Annotated[Path, typer.Argument(help="Another photo.")],
    fmr: options.Fmr = None,
    threshold: options.Threshold = None,
    face_a: Annotated[FaceChoice, typer.Option(help="Which face of A is meant, if it has several.")] = "dominant",
    face_b: Annotated[FaceChoice, typer.Option(help="The same for B.")] = "dominant",
    face_at_a: Annotated[str | None, typer.Option(help="X,Y in pixels. Take A's face nearest that point.")] = None,
    face_at_b: Annotated[str | None, typer.Option(help="The same for B.")] = None,
    aligned_a: Annotated[bool, typer.Option("--aligned-a", help="A is an aligned crop: skip detection.")] = False,
    aligned_b: Annotated[bool, typer.Option("--aligned-b", help="The same for B.")] = False,
    liveness_a: Annotated[bool, typer.Option("--liveness-a", help="Match only if A's face is live.")] = False,
    liveness_b: Annotated[bool, typer.Option("--liveness-b", help="The same for B.")] = False,
    gallery: Annotated[
        str | None, typer.Option(help="Judge with this gallery's pack and rate, and its people as the cohort.")
    ] = None,
    *,
    both: options.BothPhotos,
    site: options.Engines,
    as_json: options.Json = False,
) -> None:
    """Say whether two photos show the same person.

    Exits with 0 for a match, 1 for no match and 2 for an error.

    \b
    Example:
      virtface verify selfie.jpg passport.jpg
    """
    from virtface_models import FaceEngine

    pair = PhotoOptions.of_pair(**vars(both), **{k: v for k, v in context.params.items() if k.endswith(("_a", "_b"))})
    if gallery is None:
        pack = _pack(context, site, gallery)
        engine = FaceEngine(pack, device=site.device, threads=1, liveness_threshold=site.liveness_threshold)
        result, judge = engine.verify_pair((a, b), pair, fmr=fmr, threshold=threshold), engine.pack.name
    else:
        from virtface_service.galleries.importing.sources import read_photo

        with site.open() as deployment:
            photos = read_photo(a), read_photo(b)
            result = deployment.photos.verify(photos, pair, gallery=gallery, fmr=fmr, threshold=threshold)
        judge = f"gallery '{gallery}'"
    if as_json:
        say_json(result.to_json())
    else:
        _show(result, judge)
    raise typer.Exit(0 if result.match else 1)


@commands.command()
def embed(
    context: typer.Context,
    paths: Annotated[list[Path], typer.Argument(help="Photos, or folders of them.")],
    out: Annotated[Path | None, typer.Option(help="Write NumPy arrays, a row for each face, to this .npz.")] = None,
    gallery: Annotated[str | None, typer.Option(help="Use this gallery's pack.")] = None,
    *,
    photo: options.Photo,
    site: options.Engines,
    as_json: Annotated[bool, typer.Option("--json", help="With --out, print the summary as JSON.")] = False,
) -> None:
    """Embed the faces in photos, on every core.

    Prints a line of JSON for each photo. A file that cannot be read is reported and passed over; the exit status is
    2 if none could be.

    \b
    Example:
      virtface embed photos/ --out faces.npz
    """
    from virtface_models import FaceEngine
    from virtface_models.labelled.bulk import each_result
    from virtface_models.labelled.face_arrays import face_arrays
    from virtface_models.labelled.folders import photo_files

    files = photo_files(paths)
    if not files:
        raise InvalidRequest(f"There are no files in {', '.join(map(str, paths))}. Give photos, or folders of them.")
    if photo.liveness and out:
        raise InvalidRequest("An .npz has no place for the liveness result. Leave out --out to get it as JSON.")
    engine = FaceEngine(_pack(context, site, gallery), device=site.device, liveness_threshold=site.liveness_threshold)
    faces_in = partial(engine.find, options=photo)
    counts = dict.fromkeys(("photos", "faces", "without_face", "skipped"), 0)
    flags: Counter[str] = Counter()
    with face_arrays(out, engine.pack) if out else nullcontext() as add, progress("Embedding") as advance:
        for path, result in each_result(faces_in, files, threads=engine.threads, progress=advance):
            if isinstance(result, Unavailable):  # No fault of this photo, and the next would fare no better.
                raise result
            if add is None:
                say_json({"path": str(path), "model": engine.pack.id, **_outcome(result)})
            if isinstance(result, VirtfaceError):
                counts["skipped"] += 1
                note(f"skipped {path}: {result.detail}")
                continue
            counts["photos"] += 1
            counts["faces"] += len(result)
            counts["without_face"] += not result
            flags.update(flag.code for found in result for flag in found.quality.flags)
            flags.update(found.not_live.code for found in result if found.not_live)
            if add:
                add(path, result)
        if not counts["photos"]:
            raise InvalidRequest("No photo could be used.")
    summary = "{faces} faces in {photos} photos ({without_face} without a face); {skipped} skipped".format(**counts)
    if flags:
        note(f"warning: Faces with flags: {', '.join(f'{code} {n}' for code, n in flags.most_common())}.")
    if not out:
        note(summary)
    elif as_json:
        say_json({"out": str(out), "model": engine.pack.id, **counts, "flags": flags})
    else:
        say(f"Wrote {out}: {summary}")


def _pack(context: typer.Context, site: options.Site, gallery: str | None) -> "Pack | None":
    """A database is asked only when the command line says so. A variable alone must not change a script's model."""
    sources = [getattr(context.get_parameter_source(name), "name", None) for name in ("data_dir", "database_url")]
    if gallery is None and (site.model or "COMMANDLINE" not in sources):
        return None if site.model is None else site.pack(site.model)
    with site.open() as deployment:
        return deployment.packs.own()[0] if gallery is None else deployment.packs.of(deployment.galleries.find(gallery))


def _show(result: "Verification", judge: str) -> None:
    details = [judge]
    if result.false_match_rate is not None:
        details.append(f"false-match rate {result.false_match_rate:.2g}" + ", extrapolated" * result.extrapolated)
    say(
        f"{'match' if result.match else 'no match'}: similarity {result.similarity:.3f}, "
        f"threshold {result.threshold:.3f} ({', '.join(details)})"
    )
    for warning in result.warnings:
        note(f"warning: {warning}")
    faces = {"image_a: ": result.face_a, "image_b: ": result.face_b}
    flags = [(side, flag) for side, face in faces.items() if face for flag in face.quality.flags]
    for side, flag in (*flags, *(("", flag) for flag in result.flags)):
        if not any(warning.startswith(side) and flag.detail in warning for warning in result.warnings):
            note(f"warning: {side}{flag.detail}")


def _outcome(result: "list[Face] | VirtfaceError") -> dict[str, Any]:
    if isinstance(result, VirtfaceError):
        return {"faces": [], "error": {"code": result.code, "detail": result.detail}}
    return {"faces": [face.to_json() for face in result], "error": None}
