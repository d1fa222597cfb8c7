"""`virtface people`: one person at a time. A running server follows each change at once."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from virtface_models.errors import InvalidRequest
from virtface_models.terminal import note, say_json, say_result
from virtface_service.cli import options
from virtface_service.galleries import MOST_CANDIDATES

if TYPE_CHECKING:
    from virtface_service.answers import Person
    from virtface_service.deployment import Deployment

commands = typer.Typer(
    name="people",
    help="List, change, merge, export and delete a gallery's people.\n\nExample: virtface people list staff",
    no_args_is_help=True,
)

Id = Annotated[str, typer.Argument(help="The person's id.")]
Name = Annotated[str | None, typer.Option("--name", help="A label, which unlike the id may change. '' removes it.")]
Metadata = Annotated[
    list[str] | None, typer.Option("--metadata", help="KEY=TEXT, or a JSON object. Other keys stay. Repeatable.")
]
Expires = Annotated[
    str | None, typer.Option("--expires-at", help="When to erase them, as in 2031-01-31T18:00:00Z, or `never`.")
]


@commands.command("list")
def list_people(
    gallery: options.Gallery,
    q: Annotated[str | None, typer.Option("--q", help="Keep people whose id or name holds this text.")] = None,
    where: options.Where = None,
    *,
    site: options.Records,
    as_json: options.Json = False,
) -> None:
    """List people in order of enrolment. --json prints one line a person.

    Example: virtface people list staff --where site:berlin
    """
    from virtface_models.reports.figure_table import Table

    rows, cursor = [], None
    with site.open() as deployment:
        while True:
            page = deployment.people.page(gallery, q=q, where=where or [], limit=1000, cursor=cursor)
            for person in page.items:
                if as_json:
                    say_json(person.to_json())
                else:
                    rows.append([person.person, person.name or "", str(len(person.faces)), _metadata_text(person)])
            if not (cursor := page.next_cursor):
                break
    if rows:
        Table(f"People: {len(rows)}", ["person", "name", "faces", "metadata"], rows).say()
    elif not as_json:
        note("Nobody was found.")


@commands.command()
def show(gallery: options.Gallery, person: Id, site: options.Records, as_json: options.Json = False) -> None:
    """Show a person's name, metadata and faces.

    Example: virtface people show staff ada
    """
    with site.open() as deployment:
        _show(deployment.people.get(gallery, person), as_json)


@commands.command()
def add(
    gallery: options.Gallery,
    person: Id,
    photos: Annotated[list[Path], typer.Argument(metavar="PHOTO...", help="Photos of this person.")],
    name: Name = None,
    metadata: Metadata = None,
    expires_at: Expires = None,
    unique: options.Unique = None,
    replace: options.Replace = False,
    force: Annotated[bool, typer.Option("--force", help="Also enrol poor faces, and unlike ones.")] = False,
    no_liveness: options.NoLiveness = False,
    *,
    photo: options.Photo,
    site: options.Engines,
    as_json: options.Json = False,
) -> None:
    """Enrol one person's photos: all of them, or none.

    Example: virtface people add staff ada ada.jpg --name Ada --metadata site=berlin --unique
    """
    from virtface_service.galleries.enrolment.enroller import Terms
    from virtface_service.galleries.importing.sources import read_photo

    details = _details(name, expires_at) | ({"metadata": _keys(metadata)} if metadata else {})
    sources = [read_photo(path) for path in photos]
    terms = Terms(details, unique, replace, force, no_liveness=no_liveness)
    with _writing(site) as deployment:
        deployment.packs.current()  # An empty gallery may leave the fallback with it.
        enrolment = deployment.enroller.enroll(gallery, person, sources, photo, terms)
    done = zip(photos, enrolment.faces, strict=True)
    lines = (f"{path}: {'enrolled' if face.created else 'there already'} as face {face.id}" for path, face in done)
    say_result(as_json, enrolment.to_json(), *lines)
    for warning in () if as_json else enrolment.warnings:
        note(f"warning: {warning}")


@commands.command("set")
def set_person(
    gallery: options.Gallery,
    person: Id,
    name: Name = None,
    metadata: Metadata = None,
    unset: Annotated[list[str] | None, typer.Option(help="Remove this key of the metadata. Repeatable.")] = None,
    expires_at: Expires = None,
    *,
    site: options.Records,
    as_json: options.Json = False,
) -> None:
    """Change a person's name, expiry or single keys of their metadata. What you leave out stays as it is.

    Example: virtface people set staff ada --metadata floor=4 --unset desk
    """
    from virtface_service.galleries.base.validation import person_changes

    changes, patch = person_changes(_details(name, expires_at)), _keys(metadata or []) | dict.fromkeys(unset or [])
    if not changes and not patch:
        raise InvalidRequest("There is nothing to change. Give --name, --metadata, --unset or --expires-at.")
    with _writing(site) as deployment:
        if patch:
            changed = deployment.people.patch_metadata(gallery, person, patch)
        if changes:
            changed = deployment.people.update(gallery, person, changes)
    _show(changed, as_json)


@commands.command()
def merge(
    gallery: options.Gallery,
    person: Id,
    into: Annotated[str, typer.Option(help="The id that stays. If nobody has it, the person is renamed.")],
    force: Annotated[bool, typer.Option("--force", help="Merge even if they are clearly two people.")] = False,
    *,
    site: options.Records,
    as_json: options.Json = False,
) -> None:
    """Give a person's faces to another id, whose name and metadata win.

    Example: virtface people merge staff ada2 --into ada
    """
    with _writing(site) as deployment:
        _show(deployment.people.merge(gallery, person, into, force=force), as_json)


@commands.command()
def similar(
    gallery: options.Gallery,
    person: Id,
    top_k: Annotated[int, typer.Option("--top-k", min=1, max=MOST_CANDIDATES, help="How many people to list.")] = 5,
    *,
    site: options.Packs,
    as_json: options.Json = False,
) -> None:
    """List the other people who look most like this one.

    Example: virtface people similar staff ada
    """
    from virtface_models.reports.figure_table import Table

    with site.open() as deployment:
        found = deployment.people.similar(gallery, person, top_k=top_k)
    if as_json:
        say_json(found.to_json())
        return
    rows = [[each.person, each.name or "", f"{each.similarity:.3f}"] for each in found.candidates]
    threshold = "" if found.threshold is None else f" (identify's threshold is {found.threshold:.3f})"
    Table(f"Nearest to {found.person}{threshold}", ["person", "name", "similarity"], rows).say()


@commands.command()
def export(
    gallery: options.Gallery,
    person: Id,
    out: Annotated[Path | None, typer.Option(help="Write it to this new file (mode 600, except on Windows).")] = None,
    *,
    site: options.Records,
    as_json: Annotated[bool, typer.Option("--json", help="With --out, print the summary as JSON.")] = False,
) -> None:
    """Print all that is stored on a person, with embeddings and crops, as one JSON document.

    Example: virtface people export staff ada --out ada.json
    """
    with site.open() as deployment:
        document = deployment.people.export(gallery, person)
    if out is None:
        say_json(document.to_json())
        return
    out.parent.mkdir(parents=True, exist_ok=True)
    with open(out, "x", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        json.dump(document.to_json(), file, ensure_ascii=False)
    faces = len(document.faces)
    say_result(as_json, {"out": str(out), "faces": faces}, f"Wrote {out}: faces {faces}.")


@commands.command()
def delete(
    gallery: options.Gallery,
    person: Id,
    face: Annotated[str | None, typer.Option(help="Erase only the face with this id.")] = None,
    *,
    site: options.Records,
    as_json: options.Json = False,
) -> None:
    """Erase a person and all their faces, or one face.

    Example: virtface people delete staff ada
    """
    with _writing(site) as deployment:
        if face is None:
            deployment.people.delete(gallery, person)
        else:
            deployment.people.delete_face(gallery, person, face)
    what = f"'{person}'" if face is None else f"face {face} of '{person}'"
    say_result(as_json, {"person": person, "face_id": face, "deleted": True}, f"Erased {what}.")


@contextmanager
def _writing(site: options.Site) -> "Iterator[Deployment]":
    with site.open() as deployment:
        deployment.erase_expired()  # Without a server, nothing else would.
        yield deployment


def _details(name: str | None, expires_at: str | None) -> dict[str, Any]:
    details: dict[str, Any] = {} if name is None else {"name": name or None}
    return details if expires_at is None else details | {"expires_at": None if expires_at == "never" else expires_at}


def _keys(words: list[str]) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        try:
            if word.lstrip().startswith("{"):
                keys |= json.loads(word)
            elif key and equals:
                keys[key] = text
            else:
                raise ValueError("it has no KEY=")
        except (ValueError, RecursionError) as error:
            raise InvalidRequest(f"--metadata {word!r:.80} is neither KEY=TEXT nor a JSON object: {error}.") from None
    return keys


def _metadata_text(person: "Person") -> str:
    return json.dumps(person.metadata, ensure_ascii=False) if person.metadata else ""


def _show(person: "Person", as_json: bool) -> None:
    lines = [person.person + (f" ({person.name})" if person.name else "")]
    if person.metadata:
        lines.append(f"  metadata: {_metadata_text(person)}")
    if person.expires_at:
        lines.append(f"  expires: {person.expires_at:%Y-%m-%dT%H:%M:%SZ}")
    for face in person.faces:
        flags = "".join(f", {flag.code}" for flag in face.quality.flags) if face.quality else ""
        lines.append(f"  face {face.id}: enrolled {face.created_at:%Y-%m-%d}{flags}")
    say_result(as_json, person.to_json(), *lines)
