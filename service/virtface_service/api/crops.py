"""`?crops=true`: the aligned crop beside each face, lossless so that it can come back with `?aligned=true`."""

import base64
import io
from collections.abc import Iterable
from typing import Any

from PIL import Image

from virtface_models.faces import Face


def add_crops(bodies: Iterable[dict[str, Any]], faces: Iterable[Face | None]) -> None:
    for body, face in zip(bodies, faces, strict=True):
        if face is not None:
            file = io.BytesIO()
            Image.fromarray(face.crop).save(file, "PNG", compress_level=1)
            body["crop"] = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
