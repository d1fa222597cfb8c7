"""Identification among a million faces, against FAISS's exact `IndexFlatIP`: speed, recall and the cost of writes."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import faiss
import numpy as np

from benchmarks.table import Options, Row, milliseconds, speed_row
from virtface_models.engine import FaceEngine
from virtface_models.errors import NoFace
from virtface_models.faces import Floats
from virtface_models.labelled.folders import labelled_photos
from virtface_models.packs.catalog import named_manifest
from virtface_service.galleries.matching.thresholds import crowding
from virtface_service.index import FaceIndex

DIMENSION = 128
TOP_K = 5
BATCH = 10_000


@dataclass(frozen=True)
class Spread:
    """A Gaussian whose draws are scaled to unit length, and any real pairs of photos that it was fitted on."""

    name: str
    mean: Floats
    mixing: Floats
    enrolled: Floats | None = None
    probes: Floats | None = None

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        return _unit(rng.standard_normal((count, DIMENSION), np.float32) @ self.mixing + self.mean)


def rows(options: Options) -> Iterator[Row]:
    faces, queries = (50_000, 50) if options.quick else (1_000_000, 500)
    spreads = [falling_spread(35), falling_spread(DIMENSION)]
    if options.lfw:
        spreads.insert(0, sface_spread(options.lfw, people=2 * queries))
    for spread in spreads:
        yield from _measure(spread, faces, queries, photos=options.photos if spread is spreads[0] else None)


def _measure(spread: Spread, faces: int, count: int, *, photos: Path | None) -> Iterator[Row]:
    """With `photos`, also the costs that do not depend on the spread."""
    rng = np.random.default_rng(0)
    index, flat, building = FaceIndex(DIMENSION), faiss.IndexFlatIP(DIMENSION), 0.0
    for start in range(0, faces, BATCH):
        ids, vectors = np.arange(start, start + BATCH), spread.draw(rng, BATCH)
        if start == 0 and spread.enrolled is not None:
            vectors[: len(spread.enrolled)] = spread.enrolled
        building += cpu_seconds(index.add, ids, ids, vectors)
        flat.add(vectors)

    strangers = spread.draw(rng, count)
    stranger_scores, stranger_truth = exact_best(flat, strangers)
    threshold = float(np.quantile(stranger_scores, 0.99))
    cosines = threshold + rng.uniform(-0.03, 0.03, (count, 1))
    matches = at_cosine(flat.reconstruct_batch(rng.integers(faces, size=count)), spread.draw(rng, count), cosines)
    kinds = {
        f"matches near the threshold of {threshold:.2f}": (matches, exact_best(flat, matches)[1]),
        "strangers": (strangers, stranger_truth),
    }
    if spread.probes is not None:
        kinds["real second photos"] = (spread.probes[:count], exact_best(flat, spread.probes[:count])[1])

    faiss.omp_set_num_threads(1)
    # In turns, so that each side finds the caches as cold as a request does. A mean, so that slow searches count.
    timed = np.concatenate([queries[: count // 10, None] for queries, _ in kinds.values()])
    ours, peer = np.mean(
        [(cpu_seconds(index.search, q, TOP_K), cpu_seconds(flat.search, q, TOP_K)) for q in timed], axis=0
    )
    yield speed_row(f"Identify among {faces:,} faces, {spread.name}", ours, "IndexFlatIP", peer)

    recalls = {
        kind: float(np.mean([hits[0].face_id for hits in index.search(queries, TOP_K)] == truth))
        for kind, (queries, truth) in kinds.items()
    }
    figures = "; ".join(f"{kind} {recall:.3f}" for kind, recall in recalls.items())
    yield Row("Its recall at 1", figures)

    if photos:
        yield _cohort_cost(index, flat, photos)
        yield Row(f"Build the index of {faces:,} faces", f"{building:.1f} s")
        ids = rng.choice(faces, (count, 1), replace=False)
        deleting = [cpu_seconds(index.remove, one) for one in ids]
        adding = [cpu_seconds(index.add, one + faces, one, new[None]) for one, new in zip(ids, strangers, strict=True)]
        yield Row("Add or delete one face in it, slowest", milliseconds(max(deleting + adding)))


def _cohort_cost(index: FaceIndex, flat: faiss.IndexFlatIP, photos: Path) -> Row:
    """Against the photo and the search alone. A whole identification also reads the database, so the share is less."""
    engine, curve, spent = FaceEngine("sface", threads=1), named_manifest("sface").calibration, []
    for _, path in labelled_photos(photos)[:41]:
        started = time.process_time()
        query = engine.faces(path.read_bytes())[0].embedding.vector
        ((best, *_),) = index.search(query[None], TOP_K)
        searched = time.process_time()
        crowding(index, curve, (query, flat.reconstruct(best.face_id)), people=len(index), without=best.person_id)
        spent.append((searched - started, time.process_time() - searched))
    rest, cohort = np.median(spent[1:], axis=0)
    return Row(
        f"The cohort, among {len(index):,} faces",
        milliseconds(cohort),
        f"photo and search: {milliseconds(rest)}",
        f"{cohort / rest:.0%}",
    )


def exact_best(flat: faiss.IndexFlatIP, queries: Floats) -> tuple[Floats, np.ndarray]:
    """Each query's best score and row. Matrix products are many times quicker at this than the peer's search."""
    scores, found = np.full(len(queries), -np.inf, np.float32), np.zeros(len(queries), np.int64)
    for start in range(0, flat.ntotal, BATCH):
        block = queries @ flat.reconstruct_n(start, BATCH).T
        best = block.max(axis=1)
        better = best > scores
        scores[better], found[better] = best[better], start + block[better].argmax(axis=1)
    return scores, found


def spread_for(options: Options) -> Spread:
    """Like `sface`'s, where there are photos to fit it on."""
    return sface_spread(options.lfw, people=20 if options.quick else 400) if options.lfw else falling_spread(35)


def falling_spread(effective_dimensions: int) -> Spread:
    """Variances fall geometrically, at the rate that gives this (Σ variance)² / Σ variance²."""
    variances = np.exp(-np.linspace(0, 0.2, 2001)[:, None] * np.arange(DIMENSION))
    effective = variances.sum(axis=1) ** 2 / (variances**2).sum(axis=1)
    deviations = np.sqrt(variances[np.abs(effective - effective_dimensions).argmin()], dtype=np.float32)
    return Spread(f"{effective_dimensions} effective dimensions", np.zeros(DIMENSION, np.float32), np.diag(deviations))


def sface_spread(lfw: Path, *, people: int) -> Spread:
    photos: dict[str, list[Path]] = {}
    for person, path in labelled_photos(lfw):
        photos.setdefault(person, []).append(path)
    engine, pairs = FaceEngine("sface"), []
    for paths in [paths for paths in photos.values() if len(paths) > 1][:people]:
        try:
            pairs.append([engine.face(path, face="center").embedding for path in paths[:2]])
        except NoFace:
            continue
    real = np.array(pairs, np.float32)
    vectors = real.reshape(-1, DIMENSION)
    variances, axes = np.linalg.eigh(np.cov(vectors.T))
    mixing = (axes * np.sqrt(variances.clip(0))).T.astype(np.float32)
    return Spread("spread like `sface`", vectors.mean(axis=0), mixing, real[:, 0], np.ascontiguousarray(real[:, 1]))


def at_cosine(targets: Floats, others: Floats, cosines: np.ndarray) -> Floats:
    across = _unit(others - (others * targets).sum(axis=1, keepdims=True) * targets)
    return _unit(cosines * targets + np.sqrt(1 - cosines**2) * across)


def _unit(vectors: np.ndarray) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), np.float32)


def cpu_seconds(work: Callable[..., object], *arguments: object) -> float:
    """The calling thread does all of the work, so its CPU time is the wait on a free core."""
    start = time.thread_time()
    work(*arguments)
    return time.thread_time() - start
