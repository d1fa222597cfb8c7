"""Makes things to store, and looks at what is stored."""

import io
import subprocess
from dataclasses import replace

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from sqlalchemy import select

from virtface_models.embedding import Embedding
from virtface_models.packs.catalog import named_manifest
from virtface_models.packs.pack import Preprocessing, write_pack
from virtface_service.store import change_log, face_rows, gallery_rows, person_rows, schema

AS_IT_IS = {"aligned": True, "force": True}
"""Enrols a `picture` without looking for a face in it."""


def tiny_pack(folder, *, dimension, calibrated=True):
    """A real pack whose network is a random projection of 16×16 pixels. It borrows sface's curves."""
    weights = np.random.default_rng(dimension).standard_normal((3 * 16 * 16, dimension), np.float32)
    graph = helper.make_graph(
        [helper.make_node("Flatten", ["crop"], ["flat"]), helper.make_node("MatMul", ["flat", "weights"], ["out"])],
        "projection",
        [helper.make_tensor_value_info("crop", TensorProto.FLOAT, ["n", 3, 16, 16])],
        [helper.make_tensor_value_info("out", TensorProto.FLOAT, ["n", dimension])],
        [numpy_helper.from_array(weights, "weights")],
    )
    return write_pack(
        folder,
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString(),
        name=f"tiny-{dimension}",
        input=Preprocessing(size=16, channels="RGB", mean=(127.5,) * 3, std=(127.5,) * 3),
        licence="Apache-2.0",
        training_data="none",
        calibration=named_manifest("sface").calibration if calibrated else None,
    )


def picture(seed, other=None):
    """A PNG of random blocks, the size of a crop. To a tiny pack, each seed is another person.

    With `other`, a quarter of the blocks come from that seed, as in another photo of the person.
    """
    blocks = np.random.default_rng(seed).integers(0, 256, (16, 16, 3), np.uint8)
    if other is not None:
        blocks[:4] = np.random.default_rng(other).integers(0, 256, (4, 16, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(blocks).resize((112, 112), Image.Resampling.NEAREST).save(file, "PNG")
    return file.getvalue()


def embedding(pack, seed):
    vector = np.random.default_rng(seed).standard_normal(pack.dimension, np.float32)
    return Embedding(vector / np.linalg.norm(vector), pack.id)


def fill_gallery(deployment, name, vectors, defects=None, metadata=lambda number: {}):
    """Store one person, `p<number>`, for each unit vector. Far quicker than enrolling them one by one."""
    deployment.galleries.put(name, {})
    for start in range(0, len(vectors), 10_000):
        batch = vectors[start : start + 10_000]
        with deployment.database.writing() as connection:
            gallery = gallery_rows.find(connection, name, lock=True)
            first = gallery.last_number + 1
            people = [
                person_rows.PersonRow(first + 2 * n, f"p{gallery.people + n}", None, metadata(start + n))
                for n in range(len(batch))
            ]
            found = [{"defects": defects[start + n].to_bytes().hex()} if defects else {} for n in range(len(batch))]
            faces = [
                face_rows.FaceRow(p.number + 1, p.number, f"{p.number:064x}", each, False)
                for p, each in zip(people, found, strict=True)
            ]
            person_rows.add(connection, gallery.id, people)
            face_rows.add(connection, gallery, [(face, v, None) for face, v in zip(faces, batch, strict=True)])
            counts = {"people": gallery.people + len(batch), "faces": gallery.faces + len(batch)}
            change_log.append(connection, gallery, [f.number for f in faces], last_number=faces[-1].number, **counts)


def expire(deployment, name, person):
    """As if their `expires_at` had come, which cannot be set to the past."""
    with deployment.database.writing() as connection:
        gallery = gallery_rows.find(connection, name, lock=True)
        row = person_rows.find(connection, gallery.id, person)
        person_rows.rewrite(connection, gallery.id, replace(row, expires_at="2001-01-01T00:00:00Z"))


def everything(deployment):
    """Every row of every table."""
    with deployment.database.reading() as connection:
        return {
            name: connection.execute(select(table).order_by(*table.primary_key)).all()
            for name, table in schema.metadata.tables.items()
        }


def everyone(deployment, gallery):
    people, cursor = [], None
    while True:
        page = deployment.people.page(gallery, limit=50, cursor=cursor)
        people += page.items
        if not (cursor := page.next_cursor):
            return people


def check_consistent(deployment):
    """No row is orphaned, every count is right, and every index holds just the faces that the database does."""
    with deployment.database.reading() as connection:
        galleries = gallery_rows.listed(connection)
        people, faces, embeddings, crops = (
            connection.execute(select(table).where(table.c.gallery_id.is_not(None))).all()
            for table in (schema.people, schema.faces, schema.embeddings, schema.crops)
        )
        dismissals = connection.execute(select(schema.dismissals)).all()

    def keys(rows):
        return {(row.gallery_id, row.number) for row in rows}

    assert {row.gallery_id for row in people} <= {gallery.id for gallery in galleries}
    assert {(face.gallery_id, face.person_number) for face in faces} <= keys(people)
    assert {(*keys([row]), row.person_number) for row in embeddings} == {
        (*keys([row]), row.person_number) for row in faces
    }
    assert {(row.gallery_id, n) for row in dismissals for n in (row.number, row.other) if n} <= keys([*people, *faces])
    assert keys(crops) == keys(face for face in faces if face.has_crop)
    for gallery in galleries:
        names = [row.person for row in people if row.gallery_id == gallery.id]
        numbers = sorted(face.number for face in faces if face.gallery_id == gallery.id)
        assert (gallery.people, gallery.people, gallery.faces) == (len(names), len(set(names)), len(numbers))
        assert deployment.indexes.of(gallery, deployment.packs.of(gallery).dimension).face_ids().tolist() == numbers


def bytes_in(folder, pattern="*"):
    """All that lies on disk. Read by another process: closing a database file here would drop SQLite's locks on it."""
    return subprocess.run(["cat", *(p for p in folder.rglob(pattern) if p.is_file())], capture_output=True).stdout
