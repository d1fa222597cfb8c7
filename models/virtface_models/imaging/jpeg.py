"""What Pillow does not tell about a JPEG: its scans, and whether one without an end marker has all its pixels."""

import re
import zlib
from collections.abc import Iterator
from itertools import islice, product
from typing import NamedTuple

from PIL import Image

from virtface_models.imaging.formats import open_header

MOST_SCANS = 200
"""Each scan is a pass over all pixels: a small file of thousands would hold a core for minutes."""

_END = b"\xff\xd9"
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_PAST_A_SCAN = re.compile(rb"\xff(?![\0\xd0-\xd7\xff])|\Z")
_RESTARTS = [bytes([0xFF, marker]) for marker in range(0xD0, 0xD8)]
_SCAN = b"\xff\xda"
_FRAMES = {bytes([0xFF, marker]) for marker in range(0xC0, 0xD0) if marker not in (0xC4, 0xC8, 0xCC)}


class Scan(NamedTuple):
    components: bytes
    coefficients: range
    is_final: bool
    """It carries the last bit of those coefficients."""
    start: int


def scans(data: bytes) -> Iterator[Scan]:
    for marker, start, end in _segments(data):
        if marker == _SCAN and len(header := data[start + 3 : end]) >= 5:
            yield Scan(header[:-3:2], range(header[-3], header[-2] + 1), header[-1] & 15 == 0, end)


def top_of(data: bytes, rows: int) -> bytes:
    """The same file with a lower height in its header, so that a decoder stops after those rows."""
    at = next(start for marker, start, _ in _segments(data) if marker in _FRAMES) + 3
    return b"".join((data[:at], rows.to_bytes(2), memoryview(data)[at + 2 :]))


def _segments(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    end = 0
    while (marker := _SEGMENT.search(data, end)) and marker[0] != _END:
        start = marker.end()
        end = start + int.from_bytes(data[start : start + 2])
        yield marker[0], start, end


def has_several_scans(data: bytes, header: Image.Image) -> bool:
    """The decoder then holds every coefficient until the last scan."""
    first = next(scans(data), None)
    return bool(header.info.get("progressive")) or first is None or len(first.components) < len(header.getbands())


def with_end_marker(data: bytes) -> bytes:
    """Some cameras leave out the marker alone, and may put a film in its place. If more is missing, this raises.

    Given the marker, a decoder would make up whatever is missing. So the file is decoded with two different
    fillers before it: if its own data is whole, neither is read, and the pixels are the same.
    """
    final, wanted = set[tuple[int, int]](), 64 * len(open_header(data).getbands())
    for scan in islice(scans(data), MOST_SCANS):
        final.update(product(scan.components, scan.coefficients) if scan.is_final else ())
        if len(final) >= wanted:
            data = data[: next(_PAST_A_SCAN.finditer(data, scan.start)).start()].rstrip(b"\xff")
            break
    # Where the file ends at a restart marker, the decoder reads on only behind the marker that is due.
    last = max([_SCAN, *_RESTARTS], key=data.rfind)
    due = _RESTARTS[0 if last == _SCAN else (_RESTARTS.index(last) + 1) % 8]
    fillers = (filler * 64 + due + filler * 64 for filler in (b"\0", b"\x5a\xc3"))
    if len(final) < wanted or len({_checksum(data + f + _END) for f in fillers}) > 1:
        raise EOFError("The JPEG lacks pixels.")
    return data + _END


def _checksum(data: bytes) -> int:
    checksum = 0
    with open_header(data) as image:
        image.draft("YCbCr", None)
        image.load()
        for top in range(0, image.height, 64):
            checksum = zlib.crc32(image.crop((0, top, image.width, top + 64)).tobytes(), checksum)
    return checksum
