"""Searching the part of a million faces that a filter keeps, in the index alone, where its cost is least diluted."""

from collections.abc import Iterator

import numpy as np

from benchmarks.search import BATCH, DIMENSION, TOP_K, at_cosine, cpu_seconds, spread_for
from benchmarks.table import Options, Row, milliseconds
from virtface_service.index import FaceIndex, Part


def rows(options: Options) -> Iterator[Row]:
    faces, count = (20_000, 10) if options.quick else (1_000_000, 200)
    spread = spread_for(options)
    rng, ids = np.random.default_rng(0), np.arange(faces)
    vectors = np.concatenate([spread.draw(rng, BATCH) for _ in range(0, faces, BATCH)])
    index = FaceIndex(DIMENSION)
    index.add(ids, ids, vectors)
    for share in (0.01, 0.1, 0.5):
        inside = rng.random(faces) < share
        index.add_labels("site", inside.astype(np.int64))
        part, kept = Part([("site", 1)]), vectors[inside]
        strangers = spread.draw(rng, count)
        threshold = np.quantile((kept @ strangers.T).max(axis=0), 0.99)
        cosines = threshold + rng.uniform(-0.03, 0.03, (count, 1))
        queries = np.concatenate([strangers, at_cosine(rng.choice(kept, count), spread.draw(rng, count), cosines)])
        found = [hits[0].face_id for hits in index.search_part(queries, TOP_K, part)[0]]
        recall = np.mean(found == ids[inside][[(kept @ query).argmax() for query in queries]])
        turns = [
            (cpu_seconds(index.search_part, query, TOP_K, part), cpu_seconds(index.search, query, TOP_K))
            for query in queries[::4, None]
        ]
        filtered, whole = np.mean(turns, axis=0)
        yield Row(
            f"Search the {share:.0%} of {faces:,} faces that a filter keeps",
            f"{milliseconds(filtered)}; recall at 1 of {recall:.3f}",
            f"no filter: {milliseconds(whole)}",
            f"{filtered / whole:.2f} of its time",
        )
