"""Finds photos in folders as people keep them. The bytes decide what is an image, so suffixes play no part."""

import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from virtface_models.errors import InvalidRequest, NotFound

_LITTER = {
    *("thumbs.db", "ehthumbs.db", "ehthumbs_vista.db", "desktop.ini", "$recycle.bin", "recycler", "recycled"),
    *("system volume information", "found.000", "lost+found", "lost.dir"),
    *("icon\r", "__macosx", "network trash folder", "temporary items"),
    # Of Synology, QNAP, Asustor, Buffalo, NetApp and Nextcloud.
    *("@eadir", "#recycle", "#snapshot", "@tmp", "@sharebin", "@recycle", "@recently-snapshot", "@__thumb"),
    *("network recycle bin", "recycle bin", "trashbox", "~snapshot", "~snapsht", "files_trashbin", "files_versions"),
}


def labelled_folder(root: str | Path) -> tuple[list[tuple[str, Path]], list[Path]]:
    """The labelled photos, and the files that lie in no person's folder."""
    try:
        return labelled_photos(root), [path for path in _entries(Path(root)) if path.is_file()]
    except OSError as error:
        raise InvalidRequest(f"Cannot list {error.filename}: {error.strerror}. Check its permissions.") from error


def labelled_photos(root: str | Path) -> list[tuple[str, Path]]:
    """Every `root/<person>/<photo>`, sorted. A person's sub-folders count as theirs."""
    root = Path(root)
    if not root.is_dir():
        raise NotFound(f"{root} is not a folder. Give one that holds <person>/<photo>.")
    found = {folder: list(_files_under(folder, {root.resolve()})) for folder in _entries(root) if folder.is_dir()}
    found = {folder: files for folder, files in found.items() if files}
    if not found:
        raise InvalidRequest(f"{root} holds no labelled photos. Put each person's photos in {root}/<person>/.")
    if len(found) == 1:
        refuse_wrapper(*next(iter(found.items())))
    return sorted((person_name(folder.name), file) for folder, files in found.items() for file in files)


def photo_files(paths: Iterable[str | Path]) -> list[Path]:
    """The given files, and the files under the given folders, in order."""
    files: list[Path] = []
    for path in map(Path, paths):
        if not path.exists():
            raise NotFound(f"{path} does not exist.")
        files.extend(_files_under(path, set()) if path.is_dir() else [path])
    return files


def person_name(text: str) -> str:
    """A name in NFC, as macOS and other systems spell accents differently."""
    try:
        text.encode()
    except UnicodeEncodeError:  # the locale is ASCII, or the folder came out of an old Windows archive
        try:
            text = os.fsencode(text).decode()
        except UnicodeDecodeError:
            text = os.fsencode(text).decode("latin-1")
    return unicodedata.normalize("NFC", text)


def is_litter(name: str) -> bool:
    """What operating systems and file servers leave among photos: bins, snapshots and thumbnails."""
    return name.startswith(".") or name.lower() in _LITTER


def _entries(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if not is_litter(p.name))


def _files_under(folder: Path, above: set[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # a link that leads back up
        return
    for path in _entries(folder):
        if path.is_dir():
            yield from _files_under(path, above | {real})
        elif path.is_file() or not path.exists():  # a broken link is kept, so that its reader reports it
            yield path


def is_wrapper(names: list[str]) -> bool:
    """Whether most of a folder's files, named from within it, lie in further folders, of which there are several."""
    inner = [name.partition("/")[0] for name in names if "/" in name]
    return len(set(inner)) > 1 and len(inner) > len(names) / 2


def refuse_wrapper(folder: Path, files: list[Path]) -> None:
    """An unpacked archive adds a level, and everyone in it would be taken for one person."""
    if is_wrapper([file.relative_to(folder).as_posix() for file in files]):
        raise InvalidRequest(
            f"{folder.parent} holds only {folder.name}/, which holds further folders. If those are people, give "
            f"{folder} instead; if it is one person, move the photos up into {folder}."
        )
