"""The files of a folder or a zip. A zip is read where it lies, so no entry's name ever reaches the file system."""

import re
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from virtface_models.errors import InvalidImage, InvalidRequest, NotFound, TooLarge, UnsupportedFormat
from virtface_models.labelled.folders import is_litter, is_wrapper, person_name, photo_files
from virtface_models.limits import Limits
from virtface_models.pipeline.decode import read_source
from virtface_models.terminal import note
from virtface_service.answers import Skipped

_MOST_GROWTH = 200
"""No photo packs this well. It bounds the work that a small archive can cause."""
_ALWAYS_READ = 64 << 10
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, OverflowError, NotImplementedError)


@dataclass(frozen=True, eq=False)
class File:
    """`name` is its path within the source, and `label` what the user is shown."""

    name: str
    label: str
    read: Callable[[], bytes]


@dataclass(frozen=True)
class Source:
    path: Path
    files: list[File]
    skipped: list[Skipped] = field(default_factory=list)
    wrapped: bool = False


@contextmanager
def open_source(path: Path, encoding: str | None = None) -> Iterator[Source]:
    """`encoding` is that of a zip's names, where they are not UTF-8."""
    if path.is_dir():
        names = {file: person_name(file.relative_to(path).as_posix()) for file in photo_files([path])}
        yield Source(path, [File(name, str(file), partial(read_photo, file)) for file, name in names.items()])
    elif path.is_file():
        with _open_zip(path, encoding) as archive:
            yield _entries(path, archive)
    else:
        raise NotFound(f"{path} is not a folder or a zip. Give one that holds <person>/<photo>.")


def named_source(folder: str, paths: Sequence[str]) -> Source:
    """A folder that is elsewhere, of which only the paths are known. It can be planned, but not read."""
    parts = {path: person_name(path).removeprefix("./").split("/") for path in paths}
    kept = sorted((path for path in parts if not any(map(is_litter, parts[path]))), key=parts.__getitem__)
    return Source(Path(folder), [File("/".join(parts[path]), path, bytes) for path in kept])


def read_photo(path: Path) -> bytes:
    try:
        return read_source(path, Limits().image_bytes)
    except InvalidRequest as error:  # Among many photos, it is the fault of this one and not of the command.
        raise InvalidImage(error.detail) from None


def _open_zip(path: Path, encoding: str | None) -> zipfile.ZipFile:
    """macOS writes names in UTF-8 without saying so, and Windows in a code page that it does not name."""
    try:
        try:
            return zipfile.ZipFile(path, metadata_encoding="utf-8")
        except UnicodeDecodeError:
            if encoding is None:
                note(f"warning: The names in {path} were read as cp850. If they come out wrong, give --encoding.")
            return zipfile.ZipFile(path, metadata_encoding=encoding or "cp850")
    except (LookupError, UnicodeError) as error:
        raise InvalidRequest(f"The names in {path} cannot be read: {error}. Check --encoding.") from None
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise InvalidRequest(
            f"{path} is neither a folder nor a whole zip. Unpack any other archive first. A list goes in --list."
        ) from None


def _entries(path: Path, archive: zipfile.ZipFile) -> Source:
    files, skipped, lock = [], [], threading.Lock()
    for entry in sorted(archive.infolist(), key=lambda entry: entry.filename):
        name, label = person_name(entry.filename).replace("\\", "/"), f"{path}/{entry.filename}"
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if not parts or name.endswith("/"):
            continue
        if ".." in parts or re.match(r"/|[A-Za-z]:/", name):
            skipped.append(Skipped(label, "invalid_request", "Its path leads out of the archive."))
        elif not any(map(is_litter, parts)):
            files.append(File("/".join(parts), label, partial(_read_entry, archive, entry, lock)))
    inner = unwrapped(files)
    return Source(path, inner, skipped, wrapped=inner is not files)


def unwrapped(files: list[File]) -> list[File]:
    """Zipping a folder puts everything under its name. That goes only where the unpacked folder would ask for it."""
    inner = [file.name.split("/", 1) for file in files if "/" in file.name]
    if len({top for top, _ in inner}) != 1 or not is_wrapper([rest for _, rest in inner]):
        return files
    return [replace(file, name=file.name.split("/", 1)[-1]) for file in files]


def _read_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, lock: threading.Lock) -> bytes:
    limit = Limits().image_bytes
    if entry.flag_bits & 1:
        raise UnsupportedFormat("It is locked with a password. Unpack the zip, and give the folder.")
    # zipfile inflates only as much as is asked for, but expands the other methods' blocks whole.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise UnsupportedFormat("It is packed with another method than deflate. Unpack the zip, and give the folder.")
    if entry.file_size > limit:
        raise TooLarge(f"It is over the limit of {limit / 2**20:g} MiB.")
    if entry.file_size > max(_ALWAYS_READ, _MOST_GROWTH * entry.compress_size):
        raise TooLarge(f"It unpacks to over {_MOST_GROWTH} times its size, which no photo does.")
    try:
        with lock, archive.open(entry) as file:
            return file.read(entry.file_size + 1)
    except _DAMAGE as error:
        raise InvalidImage(f"The zip is damaged here: {error}. Copy or pack it again.") from None
