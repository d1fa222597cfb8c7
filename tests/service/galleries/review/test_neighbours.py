import numpy as np
import pytest

from virtface_models.labelled.neighbours import links_above, nearest_links
from virtface_service.galleries.review.scan import in_turn

ROWS = 2200  # More than a tile.


@pytest.mark.parametrize("scorer", [None, in_turn])
def test_the_links_are_those_of_a_plain_search(scorer):
    vectors, groups = np.random.default_rng(0).standard_normal((ROWS, 8), np.float32), np.arange(ROWS) // 3
    scores = np.where(groups[:, None] == groups, -np.inf, vectors @ vectors.T)
    best = [(row, other) for row in range(ROWS) for other in np.argsort(-scores[row])[:3] if scores[row, other] > 6]
    links = nearest_links(links_above(vectors, 6, groups, scorer=scorer), ROWS, most=3)
    assert sorted(zip(links.a, links.b, strict=True)) == sorted({(min(pair), max(pair)) for pair in best})
    assert np.allclose(links.scores, scores[links.a, links.b], atol=1e-5)


def test_copies_of_one_face_keep_only_a_few_links_each():
    links = nearest_links(links_above(np.ones((500, 4), np.float32) / 2, 0.5, np.arange(500)), 500, most=2)
    assert (len(links.a) <= 1000, len({*links.a, *links.b})) == (True, 500)
