"""The other people who look most like one person."""

import numpy as np

from virtface_models.pipeline.decide import decide_search
from virtface_service.answers import SimilarPeople, SimilarPerson
from virtface_service.galleries.base.answering import candidate_fields
from virtface_service.galleries.base.finding import find_gallery, find_person
from virtface_service.galleries.base.indexes import Indexes
from virtface_service.galleries.people.writing import faces_of
from virtface_service.packs_in_use import PacksInUse
from virtface_service.store import face_rows
from virtface_service.store.database import Database

_FACES_COMPARED = 32
"""Each takes a search, so only the person's newest are used."""


def similar(
    database: Database, packs: PacksInUse, indexes: Indexes, name: str, person: str, top_k: int
) -> SimilarPeople:
    with database.reading() as connection:
        gallery = find_gallery(connection, name)
        row = find_person(connection, gallery, person)
        newest = [face.number for face in faces_of(connection, gallery, row)[-_FACES_COMPARED:]]
        own = list(face_rows.owners(connection, gallery, newest).values())
    pack = packs.of(gallery)
    queries = np.array([face.vector for face in own], np.float32).reshape(-1, pack.dimension)
    nearest = indexes.nearest(gallery, queries, top_k + 1).neighbours
    pairs = [(other, face) for face, others in zip(own, nearest, strict=True) for other in others]
    best: dict[int, SimilarPerson] = {}
    for other, face in sorted(pairs, key=lambda pair: -pair[0].similarity):
        if other.owner.person_number not in (row.number, *best) and len(best) < top_k:
            best[other.owner.person_number] = SimilarPerson(**candidate_fields(other), own_face_id=face.face_id)
    threshold = decide_search(pack, fpir=gallery.fpir, faces=gallery.faces).threshold if pack.calibration else None
    return SimilarPeople(person=row.person, threshold=threshold, candidates=tuple(best.values()))
