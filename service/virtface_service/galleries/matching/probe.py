"""A photo or an embedding to be matched, with how its faces are to be found."""

from dataclasses import dataclass, replace
from typing import Any, Self

from virtface_models.engine import Embedding, FaceChoice, FaceEngine, Search
from virtface_models.errors import NoFace
from virtface_models.faces import Face, Floats
from virtface_models.pipeline.detect import check_search
from virtface_service.jobs import on_photo_thread


@dataclass(frozen=True)
class Probe:
    """Without a choice of `face`, all of the photo's are meant."""

    source: bytes | Embedding
    face: FaceChoice | None
    aligned: bool
    liveness: bool
    search: Search
    min_face: int | None

    def __post_init__(self) -> None:
        check_search(self.search, self.min_face, self.face)

    def checked(self, liveness: bool) -> Self:
        return replace(self, liveness=True) if liveness else self

    def subject(self, engine: FaceEngine, side: str = "") -> tuple[Floats, Face | None]:
        """The one face that is meant. An error names the field, which ends with `side`."""
        if isinstance(self.source, Embedding):
            return engine.subject(self.source, field=f"embedding{side}", liveness=self.liveness)
        face = self.face or "dominant"
        return on_photo_thread(engine.subject, self.source, field=f"image{side}", face=face, **self._options())

    def faces(self, engine: FaceEngine) -> list[Face]:
        """Those of a photo, which may be none."""
        assert isinstance(self.source, bytes)
        if self.face is None:
            return on_photo_thread(engine.faces, self.source, **self._options())
        try:
            return [on_photo_thread(engine.face, self.source, face=self.face, **self._options())]
        except NoFace:
            return []

    def _options(self) -> dict[str, Any]:
        return {"aligned": self.aligned, "liveness": self.liveness, "search": self.search, "min_face": self.min_face}
