"""InsightFace's training sets: MXNet RecordIO (`train.rec`) with its index (`train.idx`) or without."""

import os
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from virtface_models.engine import FaceEngine
from virtface_models.errors import InvalidImage, InvalidRequest
from virtface_models.faces import Pixels
from virtface_training.data.crops import decode_crop, scaled

_MAGIC = struct.pack("<I", 0xCED7230A)
_PART = struct.Struct("<4sI")  # the magic, then 3 bits of role and 29 of length
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_HEADER = struct.Struct("<If16x")  # how many labels follow, or 0 and the one label; two unused ids
_LONGEST = 32 << 20


class RecordCrops:
    engine: FaceEngine | None = None
    """Aligns each record, in a set of whole photos."""

    def __init__(self, path: Path) -> None:
        self.skipped: list[tuple[str, str]] = []
        self._path = path
        index = path.with_suffix(".idx")
        if not index.exists():
            self._offsets = np.fromiter(_scan(path), np.int64)
            self._keys = np.arange(len(self._offsets))
            return
        try:
            with warnings.catch_warnings(action="error"):
                self._keys, self._offsets = np.loadtxt(index, dtype=np.int64, ndmin=2, unpack=True)
        except (ValueError, UserWarning) as error:
            raise InvalidRequest(f"{index} is no RecordIO index: each line must be a key and an offset.") from error
        self._drop_table_of_people()

    def __len__(self) -> int:
        return len(self._keys)

    def name(self, index: int) -> str:
        return f"{self._path.name}, record {self._keys[index]}"

    def crop(self, index: int, size: int) -> tuple[str, Pixels] | None:
        """None for a record that is no photo by design."""
        labels, image = self._record(index)
        if not image:
            return None
        if not labels[0].is_integer() or labels[0] < 0:
            raise InvalidImage(f"The label {labels[0]} is no person's number.")
        crop = Image.fromarray(self.engine.face(image, strict=True).crop) if self.engine else decode_crop(image)
        return str(int(labels[0])), scaled(crop, size)

    def photo(self, index: int) -> bytes:
        return self._record(index)[1]

    def _drop_table_of_people(self) -> None:
        """Record 0 may hold no photo, but the key at which the photos end and a table of people begins."""
        for index in np.flatnonzero(self._keys == 0)[:1]:
            try:
                labels, image = self._record(int(index))
            except InvalidImage as error:
                raise InvalidRequest(f"{self._path} does not fit its index. Copy both files again.") from error
            if not image:
                photos = (self._keys > 0) & (self._keys < (labels[0] if len(labels) > 1 else np.inf))
                self._keys, self._offsets = self._keys[photos], self._offsets[photos]

    def _record(self, index: int) -> tuple[tuple[float, ...], bytes]:
        try:
            with self._path.open("rb") as file:
                file.seek(int(self._offsets[index]))
                record = _join_parts(file)
            count, label = _HEADER.unpack_from(record)
            labels = struct.unpack_from(f"<{count}f", record, _HEADER.size) if count else (label,)
        except struct.error as error:
            raise InvalidImage("The record is cut off.") from error
        except OSError as error:
            raise InvalidRequest(f"The record cannot be read: {error.strerror}.") from error
        return labels, record[_HEADER.size + 4 * count :]


def _scan(path: Path) -> Iterator[int]:
    """Where each record starts. Without keys, the table of people is known only by its holding no photos."""
    with path.open("rb") as file:
        while len(head := file.read(_PART.size)) == _PART.size:
            magic, word = _PART.unpack(head)
            start, (role, length) = file.tell() - _PART.size, divmod(word, 1 << 29)
            if magic != _MAGIC:
                raise InvalidRequest(
                    f"{path} is damaged at byte {start:,}, or is no RecordIO file. Copy it again, or put its "
                    f"{path.with_suffix('.idx').name} beside it, so that the whole records can be found."
                )
            if role in (_WHOLE, _FIRST):
                yield start
            file.seek(length + -length % 4, os.SEEK_CUR)


def _join_parts(file: BinaryIO) -> bytes:
    """A writer splits a record wherever the magic occurs in it, and leaves those four bytes out."""
    parts: list[bytes] = []
    while True:
        magic, word = _PART.unpack(file.read(_PART.size))
        role, length = divmod(word, 1 << 29)
        if magic != _MAGIC or role not in ((_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)) or length > _LONGEST:
            raise InvalidImage("The record is damaged, or the index belongs to another file.")
        parts.append(file.read(length))
        if len(parts[-1]) < length:
            raise InvalidImage("The record is cut off.")
        if role in (_WHOLE, _LAST):
            return _MAGIC.join(parts)
