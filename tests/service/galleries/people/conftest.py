import logging

import numpy as np
import pytest

from tests.service.stored import embedding
from virtface_models.embedding import Embedding

FUTURE = "2999-01-01T00:00:00Z"


@pytest.fixture
def site(deployment):
    deployment.galleries.put("staff", {})
    return deployment


@pytest.fixture
def other(deploy, database_url, site):
    """A second replica."""
    return deploy(database_url=database_url)


@pytest.fixture
def face(old_pack):
    """`face(1)` is one person's embedding, and `face(1, 2)` another of theirs, at a cosine of about 0.9 to it."""

    def make(seed, photo=None):
        vector = embedding(old_pack, seed).vector
        if photo is not None:
            vector = vector + embedding(old_pack, [seed, photo, 1]).vector / 2
        return Embedding(vector / np.linalg.norm(vector), old_pack.id)

    return make


@pytest.fixture
def audited(caplog):
    """Gives the fields of the audit lines of one event."""
    caplog.set_level(logging.INFO, "virtface.audit")
    return lambda event: [line.fields for line in caplog.records if line.getMessage() == event]


on_sqlite = pytest.mark.parametrize("database_url", [None], ids=["sqlite"])


def candidates(site, probe, **options):
    return [each.person for each in site.identify("staff", probe, **options).faces[0].candidates]
