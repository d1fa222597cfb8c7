"""How well `cluster` sorts LFW's photos, and how many planted faults `review` finds among its people, with `sface`."""

import tracemalloc
from collections import Counter
from collections.abc import Iterable, Iterator
from math import comb
from pathlib import Path

import numpy as np

from benchmarks.search import at_cosine, falling_spread
from benchmarks.table import Options, Row
from virtface_models import FaceEngine
from virtface_models.labelled.folders import labelled_photos
from virtface_models.labelled.suspects import find_suspects
from virtface_models.pipeline.pair_rule import PairRule
from virtface_service.clustering import sorting
from virtface_service.clustering.whispers import cluster
from virtface_service.galleries.base.variety import relief_among

PLANTED = 20
_MIDDLE = 125


def rows(options: Options) -> Iterator[Row]:
    engine = FaceEngine("sface")
    if options.lfw is None:
        yield Row("Clustering and reviewing LFW", "not measured: needs --lfw")
    else:
        names = {path: person for person, path in labelled_photos(options.lfw)[: 400 if options.quick else None]}
        found = sorting.find(engine, list(names), engine.faces)
        yield _clustering(engine, found, names)
        yield from _reviewing(engine, found, names, *((150, 2) if options.quick else (1000, 20)))
    yield _memory(engine, 1000 if options.quick else 10_000)


def _labelled(found: sorting.Found) -> dict[Path, int]:
    """Each photo's row. LFW names only the face in the middle."""
    return {
        face.path: row
        for row, face in reversed(list(enumerate(found.faces)))
        if 0 < _MIDDLE - face.box.x < face.box.width and 0 < _MIDDLE - face.box.y < face.box.height
    }


def _clustering(engine: FaceEngine, found: sorting.Found, names: dict[Path, str]) -> Row:
    """A photo that is left out, for whatever reason, costs recall."""
    result = sorting.sort(engine, found, fpir=None, threshold=None, fewest=2)
    named = {found.faces[row] for row in _labelled(found).values()}
    placed = [(folder, names[face.path]) for folder, faces in result.people.items() for face in faces if face in named]
    right = _pairs(placed)
    precision, recall = right / _pairs(folder for folder, _ in placed), right / _pairs(names.values())
    return Row(
        f"Cluster {len(names):,} photos, at a threshold of {result.threshold:.2f}",
        f"pairwise precision {precision:.3f}, recall {recall:.3f}",
    )


def _pairs(labels: Iterable[object]) -> int:
    return sum(comb(count, 2) for count in Counter(labels).values())


def _reviewing(
    engine: FaceEngine, found: sorting.Found, names: dict[Path, str], people: int, galleries: int
) -> Iterator[Row]:
    faces_of: dict[str, list[int]] = {}
    for path, row in sorted(_labelled(found).items()):
        faces_of.setdefault(names[path], []).append(row)
    counts = np.array([_review(engine, found, list(faces_of.values()), people, seed) for seed in range(galleries)])
    duplicates, shown, blamed, alarms = (
        f"{np.mean(each):.1f} ({each.min()} to {each.max()})" for each in counts.transpose()
    )
    of = f"of {PLANTED} planted, in {galleries} galleries of {people:,} people"
    yield Row(f"Duplicates found, {of}", duplicates)
    yield Row("Wrong photos shown", shown)
    yield Row("Of those, named as the wrong one", blamed)
    yield Row("Other findings, with LFW's own errors", alarms)


def _review(
    engine: FaceEngine, found: sorting.Found, everyone: list[list[int]], people: int, seed: int
) -> tuple[int, int, int, int]:
    """Each duplicate is one photo under a new id. Half of the wrong photos show someone else in the gallery.

    The order of enrolment is random. So of a person's one photo and an outsider's, nothing says which is wrong, and a
    finding that shows both is all that can be asked.
    """
    rng = np.random.default_rng(seed)
    drawn = [rng.permutation(everyone[n]).tolist() for n in rng.permutation(len(everyone))]
    inside, outside = drawn[:people], drawn[people:]
    givers = [n for n, faces in enumerate(inside) if len(faces) > 1][: PLANTED + PLANTED // 2]
    twice = {frozenset((giver, people + n)) for n, giver in enumerate(givers[:PLANTED])}
    inside += [[inside[giver].pop()] for giver in givers[:PLANTED]]
    wrong = [faces.pop() for faces in [*(inside[giver] for giver in givers[PLANTED:]), *outside][:PLANTED]]
    takers = rng.choice(np.setdiff1d(np.arange(people), givers), PLANTED, replace=False).tolist()
    for taker, face in zip(takers, wrong, strict=True):
        inside[taker].append(face)
    faces, owners = rng.permutation([(face, n) for n, theirs in enumerate(inside) for face in theirs]).transpose()

    assert engine.pack.calibration
    vectors, curve = np.array([found.vectors[face] for face in faces]), engine.pack.calibration
    rule = PairRule(engine.pack, [found.defects[face] for face in faces], vectors)
    suspects = find_suspects(
        vectors, owners, rule, curve.with_margin(curve.margin - relief_among(curve, vectors, owners))
    )
    paired = {frozenset((owners[pair.a], owners[pair.b])) for pair in suspects.duplicates}
    strays = [(faces[own.a], faces[own.b], len(inside[owners[own.a]])) for own, _ in suspects.strays]
    blamed = {face for face, _, _ in strays}.intersection(wrong)
    shown = blamed | {other for _, other, photos in strays if photos == 2}.intersection(wrong)
    return len(paired & twice), len(shown), len(blamed), len(paired - twice) + len(strays) - len(shown)


def _memory(engine: FaceEngine, faces: int) -> Row:
    """Beside the embeddings themselves, with ten faces to a person."""
    rng, spread, peaks = np.random.default_rng(0), falling_spread(128), {}
    for count in (faces, 2 * faces, 4 * faces):
        people = spread.draw(rng, count // 10).repeat(10, axis=0)
        vectors = at_cosine(people, spread.draw(rng, count), np.full((count, 1), 0.85))
        tracemalloc.start()
        cluster(vectors, np.arange(count), PairRule(engine.pack, [None] * count), 0.5)
        peaks[count] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return Row("Memory for clustering", "; ".join(f"{n:,} faces: {peak / 1e6:.0f} MB" for n, peak in peaks.items()))
