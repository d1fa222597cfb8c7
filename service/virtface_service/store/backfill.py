"""Gives stored faces the defects and flags that release 0.1.0 did not record, so that no reader has to.

It runs in a migration and on restoring a backup, since 0.2.0 carried such faces unchanged in both.
"""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, MetaData, Table, insert, select

from virtface_models.faces import Defects, Pixels
from virtface_models.imaging.crops import decode_crop
from virtface_models.pipeline.assess import measure_defects, with_turn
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
_NO_FACE = "The enrolled picture may not show a human face, so nobody can match it. Enrol a clear photo."


def backfill(connection: Connection, gallery_ids: Sequence[int], *, anew: bool = False) -> None:
    """Assess from their crops the faces that lack defects, or with `anew` all. The caller locks the galleries."""
    faces = Table("faces", MetaData(), autoload_with=connection)  # A migration sees it as it was then, not as `schema`.
    wanted = select(*(column for column in faces.columns if not column.primary_key))
    wanted = wanted.where(faces.c.found.contains('"quality"'))  # A bare embedding has none.
    if not anew:
        wanted = wanted.where(~faces.c.found.contains('"defects"'))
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
    """Without a crop there are no defects to measure, and the face is judged as a bare embedding is."""
    quality = found["quality"]
    if "flags" not in quality:
        quality["flags"] = [
            {"code": code, "detail": warning}
            for warning in quality["warnings"]
            for words, code in _CODES.items()
            if words in warning
        ]
    if crop is not None:
        defects = with_turn(measure_defects(crop), quality["yaw"])
        if "defects" in found:  # Its doubt also rested on what the detector saw, which the crop cannot tell.
            defects = replace(
                defects, doubt=max(defects.doubt, Defects.from_bytes(bytes.fromhex(found["defects"])).doubt)
            )
        found["defects"] = defects.to_bytes().hex()
        if defects.doubtful and not any(flag["code"] in ("doubtful_face", "not_aligned") for flag in quality["flags"]):
            quality["usable"] = False
            quality["warnings"].insert(0, _NO_FACE)
            quality["flags"].insert(0, {"code": "doubtful_face", "detail": _NO_FACE})
    return found
