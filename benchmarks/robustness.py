"""Do photos still match once saved, turned or framed otherwise? And do pictures without a face stay without one?"""

from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks import frames, variants
from benchmarks.table import Options, Row
from virtface_models import FaceEngine, VirtfaceError
from virtface_models.faces import Floats
from virtface_models.labelled.bulk import each_result
from virtface_models.labelled.folders import labelled_photos
from virtface_models.pipeline.decide import decide


class Trial:
    """Variants of labelled photos against the clean ones. A photo that fails counts as matching nothing."""

    def __init__(self, engine: FaceEngine, people: Sequence[str], files: Sequence[bytes]) -> None:
        self._engine, self._files = engine, files
        self._threshold = decide(engine.pack, fmr=1e-3).threshold
        self._clean = self._embedded(lambda file: file)
        same_person = np.equal.outer(np.array(people), np.array(people)) & ~np.eye(len(people), dtype=bool)
        self._matches = same_person & (self._clean @ self._clean.T >= self._threshold)

    def least_cosine(self, variant: variants.Variant) -> float:
        return float((self._embedded(variant) * self._clean).sum(axis=1).min())

    def matches_kept(self, variant: variants.Variant) -> float:
        return float((self._embedded(variant) @ self._clean.T >= self._threshold)[self._matches].mean())

    def _embedded(self, variant: variants.Variant) -> Floats:
        results = each_result(lambda file: self._engine.face(variant(file)).embedding, self._files)
        nothing = np.zeros(self._engine.pack.dimension, np.float32)
        return np.array([nothing if isinstance(result, VirtfaceError) else result for _, result in results])


def rows(options: Options) -> Iterator[Row]:
    engine = FaceEngine("sface")
    people, paths = zip(*labelled_photos(options.photos)[: 4 if options.quick else 120], strict=True)
    files = [path.read_bytes() for path in paths]
    trial = Trial(engine, people, files)
    for name, variant in variants.LOSSLESS.items():
        least = trial.least_cosine(variant)
        yield Row(f"{name}: least cosine to the clean photo", f"{least:.4f}")
    for name, variant in variants.LOSSY.items():
        kept = trial.matches_kept(variant)
        yield Row(f"{name}: matches kept", f"{kept:.1%}")
    for width, degrees in ((28, 0), (40, 0), (60, 0), (40, 90), (60, 180), (100, 270)):
        placed = list(frames.scattered(files, width, degrees))
        seen = sum(frames.is_found(engine.faces(frame), center) for frame, center in placed)
        yield Row(f"A face of {width} px in a 1080p frame, turned {degrees}°: found", f"{seen} of {len(placed)}")
    found = [bool(engine.faces(crop)) for _, crop in variants.face_free_crops(2 if options.quick else 40, seed=7)]
    ours = f"{sum(found)} of {len(found)}"
    yield Row("Face-free pictures that give a face", ours)
