"""Scores a tile of faces as a server must: on one core, and in its turn among the photos."""

import faiss
import numpy as np

from virtface_models.faces import Floats
from virtface_models.labelled.neighbours import Links
from virtface_service.jobs import on_photo_thread


def in_turn(these: Floats, those: Floats, threshold: float) -> Links:
    def score() -> Links:
        faiss.omp_set_num_threads(1)
        index = faiss.IndexFlatIP(those.shape[1])
        index.add(those)
        ends, scores, columns = index.range_search(these, threshold)
        return Links(np.repeat(np.arange(len(these)), np.diff(ends.astype(np.int64))), columns, scores)

    return on_photo_thread(score)
