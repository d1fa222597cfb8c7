"""The backup format: a ZIP file of packs and JSON Lines, with a manifest that holds the hash of each.

The fields that have a default came with format 2. A release that reads only format 1 would silently drop them.
"""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Annotated, Any, Final, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from virtface_models.errors import InvalidRequest, NotFound
from virtface_service.galleries.base.validation import LONGEST_RETENTION, gallery_name, person_id
from virtface_service.keys import Scope
from virtface_service.store.dismissal_rows import FaceKind

FORMAT_VERSION: Final = 2
MANIFEST: Final = "virtface-backup.json"
_MANIFEST_BYTES = 64 * 2**20
# What zipfile raises for a damaged file depends on where the damage lies.
_DAMAGE = (zipfile.BadZipFile, zlib.error, KeyError, EOFError, ValueError, NotImplementedError, RuntimeError, OSError)

Rate = Annotated[float, Field(gt=0, lt=1)]
Time = Annotated[str, Field(pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$")]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")


class SavedFace(_Record):
    id: str
    digest: str
    created_at: str
    found: dict[str, Any]
    embedding: bytes = Field(repr=False)
    crop: bytes | None = Field(repr=False)
    dismissed: list[FaceKind] = []


class SavedPerson(_Record):
    """One line. A person with many faces takes several, and all but the first are `continued`."""

    person: Annotated[str, AfterValidator(person_id)]
    name: str | None
    metadata: dict[str, Any]
    created_at: str
    faces: list[SavedFace]
    continued: bool = False
    enrolled_at: Time | None = None
    expires_at: Time | None = None
    distinct_from: list[str] = []
    """Those, of the people on earlier lines, who were dismissed as duplicates of this one."""

    @property
    def last_enrolled(self) -> str:
        return self.enrolled_at or max((face.created_at for face in self.faces), default=self.created_at)


class SavedGallery(_Record):
    name: Annotated[str, AfterValidator(gallery_name)]
    file: str
    model: str
    pack: str
    fmr: Rate | None
    fpir: Rate | None
    store_crops: bool
    people: int
    faces: int
    created_at: str
    require_liveness: bool = False
    protected: bool = False
    unique: bool = False
    retention_days: Annotated[int, Field(ge=1, le=LONGEST_RETENTION)] | None = None


class SavedKey(_Record):
    id: str
    name: str
    scope: Scope
    gallery: str | None
    digest: str
    created_at: str
    revoked_at: str | None
    expires_at: str | None = None


class Contents(_Record):
    format_version: Literal[1, 2] = FORMAT_VERSION
    created_at: str
    default_pack: str | None
    notice: str | None
    galleries: list[SavedGallery]
    keys: list[SavedKey]
    sha256: dict[str, str]

    def summary(self) -> dict[str, int]:
        return {
            "galleries": len(self.galleries),
            "people": sum(gallery.people for gallery in self.galleries),
            "faces": sum(gallery.faces for gallery in self.galleries),
            "keys": len(self.keys),
        }


def pack_member(pack: str, name: str) -> str:
    return f"packs/{pack}/{name}"


class Archive(AbstractContextManager["Archive"]):
    """An open backup whose every file has been checked against its hash. Nothing is ever unpacked by its own name."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise NotFound(f"{path} is not a file. Give one that `virtface backup` wrote.")
        self._path = path
        self._file = path.open("rb")
        try:
            with self.checking():
                self._zip = zipfile.ZipFile(self._file)
                self.contents = self._read_contents()
                for name, expected in self.contents.sha256.items():
                    with self.open(name) as member:
                        if hashlib.file_digest(member, "sha256").hexdigest() != expected:  # type: ignore[call-overload]
                            raise ValueError(f"{name} does not have its hash")
        except BaseException:
            self._file.close()
            raise

    def open(self, name: str) -> IO[bytes]:
        if name not in self.contents.sha256:
            raise self.damaged(f"{name} has no hash")
        return self._zip.open(name)

    def people(self, gallery: SavedGallery) -> Iterator[SavedPerson]:
        with self.checking(), self.open(gallery.file) as lines:
            yield from map(SavedPerson.model_validate_json, lines)

    def damaged(self, cause: str) -> InvalidRequest:
        return InvalidRequest(
            f"{self._path} is damaged or is no virtface backup ({cause}). Nothing was restored. Try another copy."
        )

    @contextmanager
    def checking(self) -> Iterator[None]:
        try:
            yield
        except ValidationError as error:  # Its own text would quote personal data.
            raise self.damaged(f"a record has a wrong {'.'.join(map(str, error.errors()[0]['loc']))}") from None
        except _DAMAGE as error:
            raise self.damaged(str(error).strip('"') or "it is cut off") from None

    def _read_contents(self) -> Contents:
        with self._zip.open(MANIFEST) as file:
            text = file.read(_MANIFEST_BYTES)
        fields = json.loads(text)
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InvalidRequest(
                f"{self._path} has format {version}, and this release reads up to {FORMAT_VERSION}. "
                "Nothing was restored. Upgrade virtface."
            )
        return Contents.model_validate_json(text)

    def __exit__(self, *_: object) -> None:
        self._file.close()
