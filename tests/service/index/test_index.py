"""The index against a plain NumPy model of it."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import faiss
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from virtface_service.index import FaceIndex, Part, cohort
from virtface_service.index.codes import Codes
from virtface_service.index.face_index import EXACT_UP_TO
from virtface_service.index.lock import ReadWriteLock
from virtface_service.index.rows import Rows

LARGE = EXACT_UP_TO + 7_001


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def spread(rng, count, dimension=128, *, rank=None, offset=0.0):
    """Unit vectors in `rank` dimensions. An `offset` crowds them round one direction, as a poor model does."""
    vectors = rng.standard_normal((count, dimension), dtype=np.float32)
    vectors[:, rank or dimension :] = 0
    return unit(unit(vectors) + offset / np.sqrt(dimension))


def near(rng, vectors, cosine):
    noise = rng.standard_normal(vectors.shape)
    noise -= (noise * vectors).sum(axis=1, keepdims=True) * vectors
    return unit(cosine * vectors + np.sqrt(1 - cosine**2) * unit(noise))


def filled(vectors, people=None):
    index = FaceIndex(vectors.shape[1])
    faces = np.arange(len(vectors))
    index.add(faces, faces if people is None else people, vectors)
    return index


def plain_search(faces, people, vectors, query, top_k):
    scores = vectors @ query
    best = {}
    for row in np.argsort(-scores, kind="stable"):
        best.setdefault(people[row], (people[row], faces[row], pytest.approx(scores[row], abs=1e-6)))
        if len(best) == top_k:
            break
    return list(best.values())


@pytest.fixture
def rows_scored(monkeypatch):
    """How many rows each exact pass read."""
    counts, scores = [], Rows.scores

    def counting(self, query, rows):
        counts.append(len(rows))
        return scores(self, query, rows)

    monkeypatch.setattr(Rows, "scores", counting)
    return counts


@given(
    dimension=st.sampled_from([2, 33, 128, 600]),
    steps=st.lists(st.tuples(st.booleans(), st.lists(st.integers(-3, 70), max_size=50)), max_size=12),
    top_k=st.integers(1, 20),
)
def test_any_run_of_writes_leaves_what_a_dictionary_would(dimension, steps, top_k):
    rng = np.random.default_rng(0)
    index, model = FaceIndex(dimension), {}
    for adding, faces in steps:
        faces = np.array(faces, np.int64) * 2**40
        if adding:
            people, vectors = rng.integers(12, size=len(faces)), spread(rng, len(faces), dimension)
            index.add(faces, people, vectors)
            for face, person, vector in zip(faces, people, vectors, strict=True):
                model.setdefault(face, (person, vector))
        else:
            index.remove(faces)
            model = {face: row for face, row in model.items() if face not in faces}
        assert len(index) == len(model)
        assert index.face_ids().tolist() == sorted(model)
        people = [person for person, _ in model.values()]
        vectors = np.array([vector for _, vector in model.values()]).reshape(-1, dimension)
        queries = spread(rng, 2, dimension)
        assert index.search(queries, top_k) == [plain_search(list(model), people, vectors, q, top_k) for q in queries]


@pytest.mark.parametrize(("dimension", "rank"), [(128, None), (128, 35), (67, None), (130, None), (512, 100)])
@pytest.mark.slow
def test_a_large_gallery_gives_the_exact_answer_from_a_few_rows_before_and_after_deletions(
    dimension, rank, rows_scored
):
    rng = np.random.default_rng(1)
    vectors = spread(rng, LARGE, dimension, rank=rank)
    faces = np.arange(LARGE)
    index = filled(vectors, faces // 3)

    def check(present):
        enrolled = vectors[np.concatenate([present[-15:], rng.choice(present, 15)])]
        queries = np.concatenate([near(rng, enrolled, 0.5), spread(rng, 20, dimension, rank=rank)])
        kept = vectors[present]
        assert index.search(queries, 5) == [plain_search(present, present // 3, kept, q, 5) for q in queries]

    check(faces)
    gone = rng.choice(LARGE, 5_003, replace=False)
    index.remove(gone)
    check(np.setdiff1d(faces, gone))
    assert not {hits[0].face_id for hits in index.search(vectors[gone[:50]], 1)} & set(gone)
    index.add(gone[:77], gone[:77] // 3, vectors[gone[:77]])
    check(np.concatenate([np.setdiff1d(faces, gone), gone[:77]]))
    assert max(rows_scored) < LARGE / 8


def test_a_small_gallery_scores_every_face(rows_scored):
    vectors = spread(np.random.default_rng(2), EXACT_UP_TO, 32)
    filled(vectors).search(vectors[:1], 1)
    assert rows_scored == [EXACT_UP_TO]


@pytest.mark.parametrize("crowd", [3_000, LARGE - 3])
def test_one_person_with_thousands_of_faces_hides_nobody(crowd):
    rng = np.random.default_rng(3)
    vectors, people = spread(rng, LARGE), np.arange(LARGE)
    query = vectors[0].copy()
    vectors[:crowd], people[:crowd] = near(rng, np.tile(query, (crowd, 1)), rng.uniform(0.7, 0.9, (crowd, 1))), 0
    (hits,) = filled(vectors, people).search(query[None], 5)
    assert hits == plain_search(np.arange(LARGE), people, vectors, query, 5)
    assert len(hits) == min(5, LARGE - crowd + 1)


@pytest.mark.parametrize("offset", [1.0, 3.0, 30.0])
def test_vectors_too_close_for_the_codes_to_tell_apart_are_still_ranked_rightly(offset):
    rng = np.random.default_rng(4)
    vectors, queries = spread(rng, LARGE, offset=offset), spread(rng, 20, offset=offset)
    found = [hits[0].similarity for hits in filled(vectors).search(queries, 1)]
    assert found == pytest.approx((queries @ vectors.T).max(axis=1), abs=1e-6)


def test_the_same_vector_for_everyone_ranks_by_id():
    vectors = np.tile(spread(np.random.default_rng(5), 1), (LARGE, 1))
    index = filled(vectors)
    index.remove(np.array([0]))
    for hits in index.search(np.stack([vectors[0], -vectors[0]]), 3):
        assert [hit.face_id for hit in hits] == [1, 2, 3]
        assert all(-1 <= hit.similarity <= 1 for hit in hits)


@pytest.mark.parametrize(("dimension", "rank"), [(32, None), (128, None), (128, 35), (511, None), (512, 35)])
def test_estimates_are_as_close_as_the_codes_claim(dimension, rank):
    rng = np.random.default_rng(6)
    vectors = spread(rng, 300, dimension, rank=rank)
    errors = []
    for vector, query in zip(vectors, near(rng, vectors, 0.6), strict=True):
        codes = Codes(dimension)
        codes.append(vector[None])
        errors.append((codes.shortlist(query, 1)[1] - 0.6) / codes.error)
    assert abs(np.mean(errors)) < 0.3
    assert 0.8 < np.std(errors) < 1.2


def test_a_deleted_face_leaves_no_bytes_in_the_index():
    vectors = spread(np.random.default_rng(7), 100)
    index, never_had_them = filled(vectors), filled(vectors[:97])
    index.remove(np.array([99, 97, 98]))
    held = index._rows._vectors.tobytes()
    assert [vector.tobytes() in held for vector in vectors] == [True] * 97 + [False] * 3
    assert np.array_equal(*(faiss.AlignedTable_to_array(i._codes._scan.codes) for i in (index, never_had_them)))


def test_an_emptied_or_closed_index_can_be_filled_again():
    vectors = spread(np.random.default_rng(8), LARGE, 64)
    faces = np.arange(LARGE)
    index = filled(vectors)
    for empty in (lambda: index.remove(faces), index.close):
        empty()
        assert index.search(vectors[:2], 5) == [[], []]
        assert index._rows._vectors.nbytes < 10_000
        index.add(faces[::-1], faces[::-1], vectors[::-1])
        assert [hits[0].face_id for hits in index.search(vectors[::1000], 1)] == faces[::1000].tolist()


def test_wrong_input_changes_nothing():
    vectors = spread(np.random.default_rng(9), 2)
    index, new = filled(vectors), np.array([5, 6])
    with pytest.raises(ValueError, match="rows of 128"):
        index.add(new, new, vectors[:, :64])
    with pytest.raises(ValueError, match="one person id"):
        index.add(new, new[:1], vectors)
    with pytest.raises(ValueError, match="NaN"):
        index.add(new, new, vectors * np.array([[1], [np.nan]]))
    with pytest.raises(ValueError, match="rows of 128"):
        index.search(vectors[0], 1)
    with pytest.raises(ValueError, match="at least 1"):
        index.search(vectors, 0)
    assert index.face_ids().tolist() == [0, 1]


def test_each_thread_sees_its_own_writes_at_once_while_others_move_the_rows():
    rng = np.random.default_rng(10)
    vectors = spread(rng, LARGE + 4 * 6_000)
    index = filled(vectors[:LARGE])

    def best(faces):
        hits = [hits[0] for hits in index.search(vectors[faces], 2)]
        for face, hit in zip(faces, hits, strict=True):
            assert hit.person_id == hit.face_id
            assert hit.similarity == pytest.approx(vectors[face] @ vectors[hit.face_id], abs=1e-6)
        return np.array([hit.face_id for hit in hits])

    def churn(own):
        for faces in own.reshape(10, -1):
            index.add(faces, faces, vectors[faces])
            assert (best(faces[::100]) == faces[::100]).all()
            index.remove(faces[:300])
            assert (best(faces[:300:100]) != faces[:300:100]).all()
            assert (best(faces[300::100]) == faces[300::100]).all()
        return own.reshape(10, -1)[:, 300:].ravel()

    with ThreadPoolExecutor(4) as pool:
        kept = list(pool.map(churn, np.arange(LARGE, len(vectors)).reshape(4, -1)))
    assert np.array_equal(index.face_ids(), np.concatenate([np.arange(LARGE), *kept]))


def test_readers_share_the_lock_and_everyone_else_goes_in_order():
    lock, order, threads = ReadWriteLock(), [], []

    def take(name, exclusive):
        with lock.hold(exclusive=exclusive):
            order.append(name)

    with lock.hold(exclusive=False):
        take("second reader", False)
        for name, exclusive in [("writer", True), ("late reader", False), ("late writer", True)]:
            threads.append(threading.Thread(target=take, args=(name, exclusive)))
            threads[-1].start()
            while len(lock._queue) <= len(threads) and threads[-1].is_alive():
                threads[-1].join(0.001)
        assert order == ["second reader"]
    for thread in threads:
        thread.join()
    assert order == ["second reader", "writer", "late reader", "late writer"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.slow
def test_a_face_takes_under_a_kilobyte_at_the_peak():
    script = """
import pathlib, re, numpy as np
from virtface_service.index import FaceIndex, cohort
def peak(): return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
index, vectors = FaceIndex(128), np.tile(np.eye(128, dtype="f"), (8, 1))
before = peak()
for start in range(0, 180_000, len(vectors)):
    faces = np.arange(start, start + len(vectors))
    index.add(faces, faces, vectors)
print((peak() - before) / len(index))
"""
    assert 512 < float(subprocess.check_output([sys.executable, "-c", script])) < 1000


def test_the_cohort_depends_on_the_faces_present_and_not_on_the_order_of_writes(monkeypatch):
    monkeypatch.setattr(cohort, "COHORT_FACES", 64)
    rng = np.random.default_rng(0)
    vectors, ids = spread(rng, 1000, 16), 2 * np.arange(1000)
    wandering = FaceIndex(16)
    for part in np.array_split(rng.permutation(1000), 30):
        wandering.add(ids[part], ids[part] // 4, vectors[part])

    for size in (1000, 513, 512, 300, 65, 64):
        wandering.remove(rng.permutation(ids[size:]))
        fresh = FaceIndex(16)
        fresh.add(ids[:size], ids[:size] // 4, vectors[:size])
        (ours, faces), (theirs, count) = (
            index.cohort_scores(vectors[-2:], 9, without=0) for index in (wandering, fresh)
        )
        assert (faces, np.array(ours)) == (count, pytest.approx(np.array(theirs), abs=1e-6))
        assert 28 <= faces <= 68
    best = np.sort((vectors[2:64] @ vectors[-1]).reshape(-1, 2).max(axis=1))[::-1][:9]
    assert (faces, ours[1]) == (62, pytest.approx(best, abs=1e-6))


@pytest.mark.parametrize("share", [0.01, 0.9])
def test_a_part_is_searched_as_exactly_as_the_whole(share):
    """The larger part is too large to be scored in full."""
    rng, ids = np.random.default_rng(0), np.arange(40_000)
    vectors = rng.standard_normal((len(ids), 64), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    index, inside = FaceIndex(64), rng.random(len(ids)) < share
    index.add(ids, ids, vectors)
    index.add_labels("site", np.where(inside, 7, 8))
    index.remove(ids[:100])
    inside[:200] = False

    queries = vectors[150:250]
    found, searched = index.search_part(queries, 1, Part([("site", 7)], without=range(100, 200)))
    assert searched == inside.sum()
    assert [hits[0].face_id for hits in found] == ids[inside][(queries @ vectors[inside].T).argmax(axis=1)].tolist()
