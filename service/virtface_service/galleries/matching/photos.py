"""Verifies and embeds a request's own photos. Nothing is stored."""

from collections.abc import Sequence
from functools import partial

from virtface_models import errors
from virtface_models.embedding import Embedding
from virtface_models.engine import FaceEngine
from virtface_models.faces import EmbeddedFace, Face
from virtface_models.options import PhotoOptions
from virtface_models.pipeline.compare import Verification
from virtface_service.answers import EmbeddedImage, Embeddings, Problem
from virtface_service.galleries.base.finding import GalleryChanged, retried
from virtface_service.galleries.base.use_case import UseCase
from virtface_service.galleries.matching.thresholds import gallery_crowding


class Photos(UseCase):
    @retried
    def verify(
        self,
        sources: Sequence[bytes | Embedding],
        options: Sequence[PhotoOptions] = PhotoOptions.of_pair(),
        *,
        gallery: str | None = None,
        model: str | None = None,
        fmr: float | None = None,
        threshold: float | None = None,
    ) -> Verification:
        """A `gallery` lends its pack, its `fmr` and its people as the cohort. It names nobody, so needs no liveness."""
        if gallery is None:
            engine = self._packs.engine(self._packs.in_use(model))
            return engine.verify_pair(sources, options, fmr=fmr, threshold=threshold)
        row = self.find(gallery)
        pack, fmr = self._packs.of(row), row.fmr if fmr is None else fmr
        if model not in (None, pack.id, pack.name):
            raise errors.ModelMismatch(f"The gallery uses the model {pack.id}. Leave `model` out.", field="model")
        crowding, relief = partial(gallery_crowding, self._indexes, row, pack), self._indexes.relief(row, pack)
        return self._packs.engine(pack).verify_pair(
            sources, options, fmr=fmr, threshold=threshold, crowding=crowding, relief=relief
        )

    @retried
    def embed(
        self,
        images: Sequence[bytes | errors.VirtfaceError],
        options: PhotoOptions = PhotoOptions(),
        *,
        model: str | None = None,
    ) -> Embeddings:
        """An error stands for an image that did not arrive whole. One bad image of several gets its own `error`."""
        engine, results = self._packs.engine(self._packs.in_use(model)), []
        for image in images:
            try:
                if isinstance(image, errors.VirtfaceError):
                    raise image
                # Without their pixels, which a batch would pile up.
                faces = (
                    EmbeddedFace(**face.shown(), embedding=face.embedding) for face in faces_in(engine, image, options)
                )
                results.append(EmbeddedImage(faces=tuple(faces), error=None))
            except (errors.InvalidImage, errors.UnsupportedFormat, errors.TooLarge, errors.MultipleFaces) as error:
                if len(images) == 1:
                    raise
                results.append(EmbeddedImage(faces=(), error=Problem.of(error)))
            if options.crops and sum(len(result.faces) for result in results) > engine.limits.faces:
                raise errors.TooLarge(f"One answer holds at most {engine.limits.faces} crops. Send fewer images.")
        own = engine.pack.id == self._packs.own()[0].id
        if own and any(result.faces for result in results) and self._packs.current(settle=True).id != engine.pack.id:
            raise GalleryChanged
        return Embeddings(model=engine.pack.id, results=tuple(results))


def faces_in(engine: FaceEngine, photo: bytes, options: PhotoOptions) -> list[Face]:
    """A photo without a face is no error here, even where one was to be chosen."""
    try:
        return engine.find(photo, options)
    except errors.NoFace:
        return []
