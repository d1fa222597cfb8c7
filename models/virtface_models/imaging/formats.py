"""Tell a file's format from its first bytes, and open it with that one reader only."""

import io
import re
from importlib import import_module

from PIL import Image, TiffImagePlugin
from PIL.ExifTags import Base as Tag

from virtface_models.errors import InvalidImage, UnsupportedFormat

_HEIF = rb"....ftyp(?:.{4}){0,12}?"
_READERS = (
    (rb"\xff\xd8\xff", "JPEG", "PIL.JpegImagePlugin", "JpegImageFile"),
    (rb"\x89PNG\r\n\x1a\n", "PNG", "PIL.PngImagePlugin", "PngImageFile"),
    (rb"RIFF....WEBP", "WebP", "PIL.WebPImagePlugin", "WebPImageFile"),
    (_HEIF + rb"avi[fs]", "AVIF", "PIL.AvifImagePlugin", "AvifImageFile"),
    (_HEIF + rb"(?:hei[cxms]|hev[cxms]|mif1|msf1)", "HEIC", "pillow_heif", "HeifImageFile"),
    (rb"II[*+]\0|MM\0[*+]", "TIFF", "PIL.TiffImagePlugin", "TiffImageFile"),
    (rb"BM.{12}[\x0c-\x7c]\0\0\0", "BMP", "PIL.BmpImagePlugin", "BmpImageFile"),
    (rb"GIF8[79]a", "GIF", "PIL.GifImagePlugin", "GifImageFile"),
    (rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", "JPEG 2000", "PIL.Jpeg2KImagePlugin", "Jpeg2KImageFile"),
    (rb"P[56]\s", "PNM", "PIL.PpmImagePlugin", "PpmImageFile"),
)
PHOTO_SUFFIX = r"\.(?:jpe?g|jpe|jfif|png|webp|hei[cf]|avif|tiff?|bmp|gif|jp2|j2k|jpx|p[bgpn]m|dng)"
"""For telling a photo's name from other text. It never decides how a file is read."""
_SEND = "Send a JPEG, PNG, WebP, HEIC, AVIF, TIFF, BMP, GIF or JPEG 2000."
_RAW = "This is a camera's raw file, or a TIFF that begins with a preview. Export the photo as a JPEG, and send that."
_SENSOR_DATA = (32803, 34892)
_OTHERS = (
    (rb"\s*%PDF", "This is a PDF, not an image. Export the page as a JPEG or PNG."),
    (rb"....ftypcrx |IIR[OS]|MMOR|IIU\0|FUJIFILMCCD-RAW|FOVb|II.{4}HEAPCCDR|\0MRM", _RAW),
    (
        rb"....(?:ftyp|moov|mdat)|\x1a\x45\xdf\xa3|RIFF....AVI |FLV\x01|OggS|\0\0\x01[\xb3\xba]|\x30\x26\xb2\x75",
        "This is a video or sound file, not an image. Send one frame as a JPEG or PNG.",
    ),
    (rb"PK\x03\x04|\x1f\x8b", "This is an archive or an office document, not an image. Send the photo inside it."),
    (rb"\xff\x0a|\0\0\0\x0cJXL ", f"JPEG XL is not read. {_SEND}"),
    (rb"(?:\xef\xbb\xbf)?\s*<", f"This is markup (HTML, XML or SVG), not a photo. {_SEND}"),
    (rb"data:|/9j/|iVBORw0K", "This is base64 text, not an image's bytes. Decode it, or send it in a JSON body."),
)


def format_of(data: bytes) -> str:
    return _reader_of(data)[0]


def open_header(data: bytes) -> Image.Image:
    """The image with its size known and no pixel decoded.

    `Image.open` would try dozens of readers on untrusted bytes, and apply Pillow's process-wide size limit, not ours.
    """
    name, module, reader = _reader_of(data)
    if name == "TIFF" and _is_raw(data):
        raise UnsupportedFormat(_RAW)
    image: Image.Image = getattr(import_module(module), reader)(io.BytesIO(data))
    # Pillow does not pass on an AVIF's colour tags. Where there are several, an HDR one belongs to a gain map.
    if name == "AVIF" and len(tags := set(re.findall(rb"colrnclx\0(.)\0(.)", data[:65536], re.DOTALL))) == 1:
        primaries, transfer = map(ord, tags.pop())
        image.info["nclx_profile"] = {"color_primaries": primaries, "transfer_characteristics": transfer}
    return image


def _is_raw(data: bytes) -> bool:
    """DNG, CR2, NEF, ARW and PEF files are TIFFs, whose first picture is most often a thumbnail."""
    tags = TiffImagePlugin.ImageFileDirectory_v2(data[: 16 if data[2] == ord("+") else 8])
    file = io.BytesIO(data)
    file.seek(tags.next or 0)
    tags.load(file)
    is_preview = tags.get(Tag.NewSubfileType, 0) & 1 and (Tag.SubIFDs in tags or tags.next)
    is_sensor_data = tags.get(Tag.PhotometricInterpretation) in _SENSOR_DATA
    return bool(is_preview) or is_sensor_data or Tag.DNGVersion in tags or data[8:11] == b"CR\2"


def _reader_of(data: bytes) -> tuple[str, str, str]:
    if not data:
        raise InvalidImage("The image is empty (0 bytes). Send the file's content.")
    head = data[:64]
    for signature, name, module, reader in _READERS:
        if re.match(signature, head, re.DOTALL):
            return name, module, reader
    for signature, message in _OTHERS:
        if re.match(signature, head, re.DOTALL):
            raise UnsupportedFormat(message)
    raise UnsupportedFormat(f"These bytes are not an image in a known format. {_SEND}")
