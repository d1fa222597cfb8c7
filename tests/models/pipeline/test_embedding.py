import pickle

import numpy as np
import pytest

from virtface_models import Embedding
from virtface_models.errors import ModelMismatch

VECTOR = np.array([0.6, 0.8], np.float32)


def test_an_embedding_is_an_array_that_knows_its_model():
    a, b = Embedding(VECTOR, "m"), Embedding(VECTOR.tolist(), "m")
    assert type(a @ a) is np.float32
    assert (a @ b, np.linalg.norm(a - b), np.dot(a, VECTOR)) == pytest.approx((1, 0, 1))
    assert (a.shape, len(a), a[1], a.tolist(), np.stack([a, b]).shape) == ((2,), 2, VECTOR[1], VECTOR.tolist(), (2, 2))
    assert (a == Embedding(a.vector, a.model)).all()
    assert pickle.loads(pickle.dumps(a)).model == "m"


def test_a_faces_embedding_stands_in_for_its_photo(bundled, orl):
    embedding = bundled.face(orl(1)).embedding
    assert bundled.verify(embedding, embedding).similarity == pytest.approx(1)
    with pytest.raises(ModelMismatch, match="embedding_a"):
        bundled.verify(Embedding(embedding, "another"), embedding)
