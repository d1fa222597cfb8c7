"""Verifies and embeds a request's own photos. Nothing is stored."""

from collections.abc import Sequence

from virtface_models.engine import Embedding, FaceChoice, Search
from virtface_models.errors import (
    InvalidImage,
    ModelMismatch,
    MultipleFaces,
    TooLarge,
    UnsupportedFormat,
    VirtfaceError,
)
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.compare import compare
from virtface_models.pipeline.decide import decide
from virtface_models.pipeline.pair_rule import judge
from virtface_service.answers import EmbeddedFace, EmbeddedImage, Embeddings, Problem, Verification
from virtface_service.galleries.base.answering import face_fields, verification
from virtface_service.galleries.base.finding import find_gallery, with_retries
from virtface_service.galleries.base.indexes import Indexes
from virtface_service.galleries.matching.probe import Probe
from virtface_service.galleries.matching.thresholds import Thresholds
from virtface_service.packs_in_use import PacksInUse
from virtface_service.store.database import Database
from virtface_service.store.gallery_rows import GalleryRow


class Photos:
    def __init__(self, database: Database, packs: PacksInUse, indexes: Indexes) -> None:
        self._database = database
        self._packs = packs
        self._indexes = indexes

    def verify(
        self,
        a: bytes | Embedding,
        b: bytes | Embedding,
        *,
        gallery: str | None = None,
        model: str | None = None,
        fmr: float | None = None,
        threshold: float | None = None,
        face_a: FaceChoice = "dominant",
        face_b: FaceChoice = "dominant",
        aligned_a: bool = False,
        aligned_b: bool = False,
        liveness_a: bool = False,
        liveness_b: bool = False,
        search: Search = "thorough",
        min_face: int | None = None,
        crops: bool = False,
    ) -> Verification:
        """A `gallery` lends its pack, its `fmr` and its people as the cohort. It names nobody, so needs no liveness."""
        probe_a = Probe(a, face_a, aligned_a, liveness_a, search, min_face)
        probe_b = Probe(b, face_b, aligned_b, liveness_b, search, min_face)

        def attempt() -> Verification:
            row, pack = self._gallery_and_pack(gallery, model)
            decision = decide(pack, fmr=row.fmr if row and fmr is None else fmr, threshold=threshold)
            engine, fixed = self._packs.engine(pack), threshold is not None
            (first, found_a), (second, found_b) = probe_a.subject(engine, "_a"), probe_b.subject(engine, "_b")
            defects = found_a.defects if found_a else None, found_b.defects if found_b else None
            if row:
                thresholds = Thresholds(self._database, self._indexes, row, pack, decision, fixed)
                ruling = thresholds.for_pair((first, second), *defects)
            else:
                ruling = judge(pack, decision, *defects, fixed=fixed)
            return verification(compare(float(first @ second), ruling, found_a, found_b), crops=crops)

        return with_retries(attempt)

    def embed(
        self,
        images: Sequence[bytes | VirtfaceError],
        *,
        model: str | None = None,
        face: FaceChoice | None = None,
        aligned: bool = False,
        liveness: bool = False,
        search: Search = "thorough",
        min_face: int | None = None,
        crops: bool = False,
    ) -> Embeddings:
        """An error stands for an image that did not arrive whole. One bad image of several gets its own `error`."""
        engine = self._packs.engine(self._packs.in_use(model))

        def embedded(image: bytes | VirtfaceError) -> tuple[EmbeddedFace, ...]:
            if isinstance(image, VirtfaceError):
                raise image
            return tuple(
                EmbeddedFace(**face_fields(found, crops=crops), embedding=found.embedding.tolist())
                for found in Probe(image, face, aligned, liveness, search, min_face).faces(engine)
            )

        results = []
        for image in images:
            try:
                results.append(EmbeddedImage(faces=embedded(image), error=None))
            except (InvalidImage, UnsupportedFormat, TooLarge, MultipleFaces) as error:
                if len(images) == 1:
                    raise
                results.append(EmbeddedImage(faces=(), error=Problem.of(error)))
            if crops and sum(len(result.faces) for result in results) > engine.limits.faces:
                raise TooLarge(f"One answer holds at most {engine.limits.faces} crops. Send fewer images at once.")
        return Embeddings(model=engine.pack.id, results=tuple(results))

    def _gallery_and_pack(self, gallery: str | None, model: str | None) -> tuple[GalleryRow | None, Pack]:
        if gallery is None:
            return None, self._packs.in_use(model)
        with self._database.reading() as connection:
            row = find_gallery(connection, gallery)
        pack = self._packs.of(row)
        if model not in (None, pack.id, pack.name):
            raise ModelMismatch(f"The gallery uses the model {pack.id}. Leave `model` out.", field="model")
        return row, pack
