"""Packs that travel: as a zip, or as a repository on the hub. Each is unpacked once, into the cache."""

import hashlib
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from virtface_models.errors import InvalidPack, InvalidRequest, TooLarge
from virtface_models.packs.hub import borrowed, cache_folder
from virtface_models.packs.pack import EMBEDDER, MANIFEST, MOST_BYTES, Manifest, Pack, file_hash


def write_zip(pack: Pack, target: Path) -> None:
    if target.suffix.lower() != ".zip" or target.exists():
        raise InvalidRequest(f"{target} must name a .zip file that does not exist yet.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as folder:
        pack.copy_to(Path(folder, "pack"))
        Path(shutil.make_archive(f"{folder}/pack", "zip", Path(folder, "pack"))).rename(target)


def from_zip(path: Path) -> Pack:
    """The two files may lie in a folder, as when a file manager made the zip. Nothing else is unpacked."""

    def fetch(name: str, target: Path) -> None:
        found = [member for member in archive.infolist() if PurePosixPath(member.filename).name == name]
        if len(found) != 1:
            raise InvalidPack(f"{path} is not one pack: it holds {name} {len(found)} times. Export the pack again.")
        if found[0].file_size > MOST_BYTES:
            raise TooLarge(f"{name} in {path} is over 1 GiB, the most that a pack holds.")
        with archive.open(found[0]) as member, target.open("wb") as file:
            shutil.copyfileobj(member, file)

    try:
        with zipfile.ZipFile(path) as archive:
            return _cached(str(path), fetch)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:  # the last for a password
        raise InvalidPack(f"{path} cannot be unpacked ({error}). Copy or export the pack again.") from None


def from_hub(address: str, *, anew: bool = False) -> Pack:
    """The hub is asked again only `anew`, so that neither an outage nor an upload changes what a restart serves."""
    if not (found := re.fullmatch(r"(hf://[^/@]+/[^/@]+)(?:@([\w.-]+))?/?", address)):
        raise InvalidRequest(
            f"Write hf://OWNER/REPO or hf://OWNER/REPO@REVISION for a pack, not {address!r:.200}. "
            "An ONNX file on the hub becomes a pack through `virtface models import`."
        )
    latest = cache_folder() / "packs" / f"{hashlib.sha256(address.encode(errors='replace')).hexdigest()[:24]}.txt"
    with suppress(FileNotFoundError, InvalidPack):
        if not anew:
            return Pack.load(latest.parent / latest.read_text())

    def fetch(name: str, target: Path) -> None:
        with borrowed(f"{found[1]}/{name}", found[2] or "main", most_bytes=MOST_BYTES) as file:
            shutil.move(file, target)

    pack = _cached(address, fetch)
    latest.write_text(pack.weights.parent.name)
    return pack


def _cached(source: str, fetch: Callable[[str, Path], None]) -> Pack:
    """Under the hash of its manifest, which holds that of its weights."""
    (home := cache_folder() / "packs").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=home) as name:
        staging = Path(name)
        fetch(MANIFEST, staging / MANIFEST)
        folder = home / file_hash(staging / MANIFEST)[:24]
        with suppress(InvalidPack):
            return Pack.load(folder)
        try:
            Manifest.read(staging / MANIFEST)  # before the long download
            fetch(EMBEDDER, staging / EMBEDDER)
            manifest = Pack.load(staging).manifest
        except InvalidPack as error:
            raise InvalidPack(error.detail.replace(name, source)) from None
        folder.mkdir(mode=0o700, exist_ok=True)
        for file in (EMBEDDER, MANIFEST):  # One by one, since another process may be writing the same.
            (staging / file).replace(folder / file)
    return Pack(manifest, folder / EMBEDDER)
