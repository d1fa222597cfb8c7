"""Every failure that a caller can act on. A message names the cause and the cure; `code` is stable."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar


class VirtfaceError(Exception):
    """Base of all named errors. `field` names the input at fault, where there are several."""

    code: ClassVar[str] = "error"

    def __init__(self, detail: str, *, field: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.field = field


@contextmanager
def naming(field: str, label: str | None = None) -> Iterator[None]:
    """An error within the block is that of one input among several."""
    try:
        yield
    except VirtfaceError as error:
        raise type(error)(f"{label or field}: {error.detail}", field=field) from error


class InvalidImage(VirtfaceError):
    """The bytes are empty, damaged or cut off."""

    code = "invalid_image"


class UnsupportedFormat(VirtfaceError):
    """The bytes are no image format that we read."""

    code = "unsupported_format"


class TooLarge(VirtfaceError):
    """The input is past a stated limit."""

    code = "too_large"


class NoFace(VirtfaceError):
    """A face is needed and none was found."""

    code = "no_face"


class MultipleFaces(VirtfaceError):
    """One face is needed and the photo does not say which."""

    code = "multiple_faces"


class PoorQuality(VirtfaceError):
    """The face is too poor to match reliably."""

    code = "poor_quality"


class NotLive(VirtfaceError):
    """A live face is needed, and this one is a print or a screen, or cannot be judged."""

    code = "not_live"


class InvalidRequest(VirtfaceError):
    """An argument, option or input file is wrong."""

    code = "invalid_request"


class NotFound(VirtfaceError):
    """The named thing does not exist."""

    code = "not_found"


class ModelMismatch(VirtfaceError):
    """The work needs another model than the one at hand."""

    code = "model_mismatch"


class InvalidPack(VirtfaceError):
    """A model pack is damaged, incomplete or of a newer format."""

    code = "invalid_pack"


class Unauthorized(VirtfaceError):
    """No valid API key was given."""

    code = "unauthorized"


class Forbidden(VirtfaceError):
    """The key does not allow this."""

    code = "forbidden"


class Protected(VirtfaceError):
    """The gallery is protected from deletion."""

    code = "protected"


class DuplicateFace(VirtfaceError):
    """The face must be unique, and it matches another enrolled `person`, with this `similarity`."""

    code = "duplicate_face"

    def __init__(
        self, detail: str, *, field: str | None = None, person: str | None = None, similarity: float | None = None
    ) -> None:
        super().__init__(detail, field=field)
        self.person = person
        self.similarity = similarity


class InvalidHttp(VirtfaceError):
    """The request is not valid HTTP."""

    code = "invalid_http"


class MethodNotAllowed(VirtfaceError):
    """The path exists, but not with this method."""

    code = "method_not_allowed"


class RequestTimeout(VirtfaceError):
    """The request arrived too slowly."""

    code = "request_timeout"


class InternalError(VirtfaceError):
    """The server failed in a way that it did not foresee."""

    code = "internal_error"


class Overloaded(VirtfaceError):
    """Too much work is waiting. Nothing was done, so trying again is safe."""

    code = "overloaded"


class Unavailable(VirtfaceError):
    """The database, the disk, a device or the model hub cannot be used now."""

    code = "unavailable"
