"""What this CPU's fastest precision and int8 change against float32, on the same crops of the LFW pairs."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.table import Options, Row
from virtface_models import FaceEngine, VirtfaceError
from virtface_models.evaluation.scores import fold_accuracies
from virtface_models.faces import Floats
from virtface_models.labelled.bulk import each_result
from virtface_models.labelled.pairs import Pair, read_pairs
from virtface_models.packs.catalog import ALL_BUNDLED, load_pack
from virtface_models.pipeline.embed import Embedder


def rows(options: Options) -> Iterator[Row]:
    if not options.lfw or not options.pairs:
        yield Row("Precision", "needs --lfw and --pairs")
        return
    pairs = read_pairs(options.pairs, options.lfw).pairs[:: 60 if options.quick else 1]
    yield from _against_float32(FaceEngine("sface"), pairs, options.quantized)
    for name in ALL_BUNDLED:
        yield from _against_float32(FaceEngine(name), pairs)


def _against_float32(engine: FaceEngine, pairs: list[Pair], quantized: Path | None = None) -> Iterator[Row]:
    embedders = [Embedder(engine.pack, device="cpu", threads=engine.threads, exact=True)]
    names = [f"{engine.pack.name} ({engine.runtime})"]
    if quantized:
        embedders.append(Embedder(load_pack(quantized), device="cpu", threads=engine.threads))
        names.append(f"{engine.pack.name} quantised to int8")

    def each(path: object) -> Floats:
        """Float32 comes first."""
        face = engine.face(str(path), face="center")
        exact, *others = (embed([Image.fromarray(face.crop)])[0] for embed in embedders)
        return np.stack([exact, face.embedding, *others])

    results = each_result(each, sorted({path for pair in pairs for path in pair[:2]}))
    vectors = {path: result for path, result in results if not isinstance(result, VirtfaceError)}
    cosines = np.array([found[1:] @ found[0] for found in vectors.values()])
    missing = np.full((1 + len(names), 1), np.nan)
    scores = np.array([(vectors.get(a, missing) * vectors.get(b, missing)).sum(axis=1) for a, b, _ in pairs])
    plain, *accuracies = (100 * fold_accuracies(column, [pair.same for pair in pairs]).mean() for column in scores.T)
    for name, near, ours in zip(names, cosines.T, accuracies, strict=True):
        yield Row(f"Cosine to float32, {len(vectors)} crops, {name}", f"mean {near.mean():.5f}, least {near.min():.5f}")
        yield Row(f"LFW, {name}", f"{ours:.2f}%", f"float32: {plain:.2f}%", f"{round(ours - plain, 6):+.2f}")
