"""One photo's way: decode, detect, align, assess, embed, compare."""

import time
from collections.abc import Callable, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, TypeAlias, Unpack

import numpy as np
from PIL import Image

from virtface_models.cpus import available_cpus
from virtface_models.detectors.select import load_detector
from virtface_models.embedding import Embedding
from virtface_models.errors import InvalidRequest, NotLive, naming
from virtface_models.faces import Box, Defects, Face, Floats, Liveness, Pixels, Quality, Template
from virtface_models.imaging.crops import crop_url
from virtface_models.limits import Budget, Limits
from virtface_models.options import PairKeywords, PhotoKeywords, PhotoOptions
from virtface_models.packs.catalog import default_pack, detector_file, load_pack
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.align import as_aligned, box_of
from virtface_models.pipeline.assess import assess
from virtface_models.pipeline.choose import choose
from virtface_models.pipeline.compare import Verification, compare
from virtface_models.pipeline.decide import decide
from virtface_models.pipeline.decode import Source, open_photo, preview_jpeg
from virtface_models.pipeline.detect import find_faces, overview_of
from virtface_models.pipeline.embed import Embedder
from virtface_models.pipeline.liveness import DEFAULT_THRESHOLD, LivenessCheck
from virtface_models.pipeline.pair_rule import judge
from virtface_models.pipeline.second_look import cut_out
from virtface_models.runtime import DEVICES

Glimpse: TypeAlias = tuple[Box, Quality, Defects]
Sift: TypeAlias = Callable[[Sequence[Glimpse]], Sequence[bool]]
"""Says which of a frame's faces are worth embedding. The others are left out."""


class FaceEngine:
    """Finds, embeds and compares faces. Make one and share it between threads.

    `model` is a pack, its name or its folder. `threads` callers run at once, on one core each, and others wait.
    `on_stage` is told the seconds that each stage of each photo took, and `in_turn` runs each photo's work.
    """

    def __init__(
        self,
        model: str | Path | Pack | None = None,
        *,
        device: str = "cpu",
        threads: int | None = None,
        limits: Limits = Limits(),
        on_stage: Callable[[str, float], None] | None = None,
        liveness_threshold: float = DEFAULT_THRESHOLD,
        in_turn: Callable[[Callable[[], Any]], Any] = lambda work: work(),
    ) -> None:
        if device not in DEVICES:
            raise InvalidRequest(f"The device must be cpu or cuda, not {device!r}.")
        if threads is not None and threads < 1:
            raise InvalidRequest(f"`threads` must be at least 1, not {threads}.")
        self.pack, self.notice = default_pack() if model is None else (load_pack(model), None)
        self.device = device
        self.threads = threads or available_cpus()
        self.limits = limits
        self._liveness = LivenessCheck(liveness_threshold, device=device, threads=self.threads)
        self.liveness_threshold = self._liveness.threshold
        self._embedder = Embedder(self.pack, device=device, threads=self.threads)
        self._detector = load_detector(detector_file())
        self.detector: str = self._detector.name
        self.runtime: str = self._embedder.network.name
        self._on_stage = on_stage
        self._in_turn = in_turn
        self._cores = Budget(self.threads)

    def faces(self, source: Source, **options: Unpack[PhotoKeywords]) -> list[Face]:
        """Every face, largest first."""
        return self.find(source, PhotoOptions.of(**options))

    def face(self, source: Source, *, strict: bool = False, **options: Unpack[PhotoKeywords]) -> Face:
        """The one face that is meant. With `strict`, a photo in which none clearly dominates is refused."""
        return self.find(source, PhotoOptions.of(strict=strict, **options).for_one_face())[0]

    def verify(
        self,
        a: Source | Embedding,
        b: Source | Embedding,
        *,
        fmr: float | None = None,
        threshold: float | None = None,
        **options: Unpack[PairKeywords],
    ) -> Verification:
        """Are these the same person? `fmr` is the wanted chance that two different people match."""
        return self.verify_pair((a, b), PhotoOptions.of_pair(**options), fmr=fmr, threshold=threshold)

    def verify_pair(
        self,
        sources: Sequence[Source | Embedding],
        options: Sequence[PhotoOptions],
        *,
        fmr: float | None = None,
        threshold: float | None = None,
        crowding: Callable[[Sequence[Floats]], float] = lambda _: 0.0,
        relief: float = 0,
    ) -> Verification:
        """`crowding` gives the cosine that a gallery's cohort adds for two faces, and `relief` is that gallery's."""
        decision, pair = decide(self.pack, fmr=fmr, threshold=threshold, relief=relief), []
        for source, wanted, side in zip(sources, options, ("_a", "_b"), strict=True):
            with naming(field_of(source) + side):
                pair.append(self.template(source, wanted))
        a, b = pair
        vectors, fixed = (a.vector, b.vector), threshold is not None
        ruling = judge(
            self.pack, decision, a.defects, b.defects, vectors, fixed=fixed, relief=relief, crowding=crowding(vectors)
        )
        return compare(float(a.vector @ b.vector), ruling, a.face, b.face)

    def template(self, source: Source | Embedding, options: PhotoOptions) -> Template:
        """That of the one face that is meant, or of a given embedding."""
        if not isinstance(source, Embedding):
            return Template.of(self.find(source, options.for_one_face())[0])
        if options.liveness:
            raise NotLive("An embedding cannot be checked for liveness. Send the camera's frame.")
        return Template(source.unit_vector(self.pack.id, self.pack.dimension))

    def find(self, source: Source, options: PhotoOptions, sift: Sift | None = None) -> list[Face]:
        """Every photo comes this way. With a choice of `face` it gives that one, or raises `NoFace`."""
        faces: list[Face] = self._in_turn(lambda: self._find(source, options, sift))
        return faces

    def embed_crops(self, crops: Pixels) -> Floats:
        """Aligned crops, N × height × width × RGB, to unit rows."""
        crops = np.asarray(crops)
        if crops.dtype != np.uint8 or crops.ndim != 4 or crops.shape[3] != 3 or 0 in crops.shape[1:]:
            raise InvalidRequest(
                f"Crops must be N × height × width × RGB of uint8, not {crops.shape} of {crops.dtype}."
            )
        with self._cores.reserve():
            return self._embedder([Image.fromarray(crop) for crop in crops])

    def preview(self, source: Source, longest_side: int) -> tuple[bytes, int, int]:
        """An upright JPEG of the photo, with the photo's width and height as shown."""
        with self._cores.reserve():
            return preview_jpeg(source, longest_side, self.limits)

    def _find(self, source: Source, wanted: PhotoOptions, sift: Sift | None) -> list[Face]:
        choice, aligned = wanted.face, wanted.aligned
        if wanted.liveness:
            self._liveness.load()
        with self._cores.reserve():
            started = time.perf_counter()
            with open_photo(source, self.limits) as photo:
                overview = overview_of(photo, PhotoOptions() if aligned else wanted)
                started = self._lap("decode", started)
                seen = (
                    [as_aligned(photo)]
                    if aligned
                    else find_faces(photo, overview, self._detector, self.limits.faces, wanted)
                )
                started = self._lap("detect", started)
                taken, clear = seen, True
                if choice:
                    center = wanted.center_of(photo.width, photo.height)
                    chosen, clear = choose(seen, center, choice, strict=wanted.strict)
                    taken = [chosen]
                found = []
                for face in taken:
                    look = cut_out(photo, face, None if aligned else self._detector)
                    found.append((face, look[0], *assess(*look, aligned=aligned)))
                if sift:
                    found = [*compress(found, sift([(box_of(each[0], photo), *each[2:]) for each in found]))]
                started = self._lap("align", started)
                verdicts: list[Liveness | None] = [None] * len(found)
                if wanted.liveness:
                    verdicts = [self._liveness(photo, face, quality, aligned=aligned) for face, _, quality, _ in found]
                    started = self._lap("liveness", started)
            vectors = self._embedder([crop for _, crop, _, _ in found])
            self._lap("embed", started)
        return [
            Face(
                box=box_of(face, photo),
                landmarks=tuple((round(point.real, 2), round(point.imag, 2)) for point in face.landmarks),
                confidence=round(face.confidence, 3),
                quality=quality,
                crop=np.asarray(crop),
                embedding=Embedding(vector, self.pack.id),
                crop_url=crop_url(np.asarray(crop)) if wanted.crops else None,
                faces_seen=len(seen) if choice else None,
                ambiguous=not clear,
                defects=defects,
                liveness=verdict,
            )
            for (face, crop, quality, defects), verdict, vector in zip(found, verdicts, vectors, strict=True)
        ]

    def _lap(self, stage: str, started: float) -> float:
        now = time.perf_counter()
        if self._on_stage:
            self._on_stage(stage, now - started)
        return now


def field_of(source: Source | Embedding) -> str:
    return "embedding" if isinstance(source, Embedding) else "image"
