"""Assesses anew the faces that an earlier release stored, so that no reader meets an old verdict, or none.

It runs in a migration and on restoring a backup.
"""

import json
import logging
from collections.abc import Sequence
from typing import Any

from PIL import Image
from sqlalchemy import Connection, MetaData, Table, insert, select

from virtface_models.detectors.detector import Sighting
from virtface_models.faces import Defects, Pixels
from virtface_models.imaging.crops import decode_crop
from virtface_models.pipeline.assess import ASSESSMENT, assess, with_turn
from virtface_service.store.erasure import erase
from virtface_service.store.face_rows import crops_of

_log = logging.getLogger("virtface.store")
_AT_ONCE = 200
_LOG_EVERY = 50 * _AT_ONCE
# These words tell 0.1.0's six warnings apart.
_CODES = {
    "pixels wide": "small",
    "blurred": "blurred",
    "too dark": "dark",
    "washed out": "bright",
    "turned": "turned",
    "tipped": "tipped",
}


def backfill(connection: Connection, gallery_ids: Sequence[int]) -> None:
    """The caller locks the galleries."""
    faces = Table("faces", MetaData(), autoload_with=connection)  # A migration sees it as it was then, not as `schema`.
    wanted = select(*(column for column in faces.columns if not column.primary_key))
    wanted = wanted.where(faces.c.found.contains('"quality"'))  # A bare embedding has none.
    wanted = wanted.where(~faces.c.found.contains(f'"assessment": {ASSESSMENT}'))
    done = 0
    for gallery_id in gallery_ids:
        page, after = wanted.where(faces.c.gallery_id == gallery_id).order_by(faces.c.number).limit(_AT_ONCE), 0
        while rows := connection.execute(page.where(faces.c.number > after)).all():
            pngs, after = crops_of(connection, gallery_id, [row.number for row in rows]), rows[-1].number
            changed = []
            for row in rows:
                found = json.dumps(_assessed(json.loads(row.found), decode_crop(pngs.get(row.number))))
                if found != row.found:
                    changed.append(row._asdict() | {"found": found})
                if (done := done + 1) % _LOG_EVERY == 0:
                    _log.warning("Assessing the faces of an earlier release, once: %d so far.", done)
            if changed:  # Not an UPDATE: a row that grows makes SQLite move its neighbours (see `erasure`).
                erase(connection, faces, gallery_id, faces.c.number.in_([row["number"] for row in changed]))
                connection.execute(insert(faces), changed)


def _assessed(found: dict[str, Any], crop: Pixels | None) -> dict[str, Any]:
    """The verdict is renewed and the measures stay. Without a crop, the earlier verdict is all that there is."""
    quality = found["quality"]
    if "flags" not in quality:
        quality["flags"] = [
            {"code": code, "detail": warning}
            for warning in quality["warnings"]
            for words, code in _CODES.items()
            if words in warning
        ]
    if crop is not None:
        landmarks, size = tuple(complex(*point) for point in found["landmarks"]), quality["size"]
        # A ready crop that was let in is not shut out now for being a little out of place.
        aligned = any(flag["code"] == "not_aligned" for flag in quality["flags"])
        seen = Sighting(0j, size, size, landmarks, found["confidence"])
        verdict, defects = assess(Image.fromarray(crop), seen, aligned=aligned)
        flags = [{"code": flag.code, "detail": flag.detail} for flag in verdict.flags]
        quality |= {"usable": verdict.usable, "warnings": verdict.warnings, "flags": flags}
        found |= {"defects": defects.to_bytes().hex(), "assessment": ASSESSMENT}
    elif "defects" in found:
        defects = Defects.from_bytes(bytes.fromhex(found["defects"]))
        found["defects"] = with_turn(defects, quality["yaw"]).to_bytes().hex()
    return found
