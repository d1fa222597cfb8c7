"""One log line for every write and deletion. It holds opaque ids and counts, never a name."""

import logging

from virtface_service.store.gallery_rows import GalleryRow

_log = logging.getLogger("virtface.audit")


def audit(event: str, gallery: GalleryRow | None = None, **fields: object) -> None:
    if gallery:
        fields = {"gallery_id": f"{gallery.id:012x}", **fields}
    _log.info(event, extra={"fields": fields})
