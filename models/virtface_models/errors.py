"""Every failure that a caller can act on. A message names the cause and the cure; `code` is stable."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar


class VirtfaceError(Exception):
    """Base of all named errors. `field` names the input at fault, where there are several."""

    code: ClassVar[str] = "error"
    FACTS: ClassVar[tuple[str, ...]] = ()
    """The further attributes of this kind, which travel in its answer over HTTP."""

    def __init_subclass__(cls) -> None:
        """Each class in this file is named after its code, as `NoFace` is after `no_face`. Any other inherits one."""
        if cls.__module__ == __name__:
            cls.code = re.sub(r"\B([A-Z])", r"_\1", cls.__name__).lower()

    def __init__(self, detail: str, *, field: str | None = None, **facts: Any) -> None:
        super().__init__(detail)
        self.detail = detail
        self.field = field
        vars(self).update({name: facts.get(name) for name in self.FACTS})


@contextmanager
def naming(field: str, label: str | None = None) -> Iterator[None]:
    """An error within the block is that of one input among several."""
    try:
        yield
    except VirtfaceError as error:
        raise type(error)(f"{label or field}: {error.detail}", field=field) from error


class InvalidImage(VirtfaceError):
    """The bytes are empty, damaged or cut off."""


class UnsupportedFormat(VirtfaceError):
    """The bytes are no image format that we read."""


class TooLarge(VirtfaceError):
    """The input is past a stated limit."""


class NoFace(VirtfaceError):
    """A face is needed and none was found."""


class MultipleFaces(VirtfaceError):
    """One face is needed and the photo does not say which."""


class PoorQuality(VirtfaceError):
    """The face is too poor to match reliably."""


class NotLive(VirtfaceError):
    """A live face is needed, and this one is a print or a screen, or cannot be judged."""


class InvalidRequest(VirtfaceError):
    """An argument, option or input file is wrong."""


class NotFound(VirtfaceError):
    """The named thing does not exist."""


class ModelMismatch(VirtfaceError):
    """The work needs another model than the one at hand."""


class InvalidPack(VirtfaceError):
    """A model pack is damaged, incomplete or of a newer format."""


class Unauthorized(VirtfaceError):
    """No valid API key was given."""


class Forbidden(VirtfaceError):
    """The key does not allow this."""


class Protected(VirtfaceError):
    """The gallery is protected from deletion."""


class DuplicateFace(VirtfaceError):
    """The face must be unique, and it matches another enrolled `person`, with this `similarity`."""

    FACTS = ("person", "similarity")
    person: str | None
    similarity: float | None


class DifferentPerson(VirtfaceError):
    """One id would hold faces that are clearly of two people. `outsiders` are the odd ones' places in an enrolment."""

    FACTS = ("similarity", "outsiders")
    similarity: float | None
    outsiders: list[int] | None


class ConfirmationNeeded(VirtfaceError):
    """The request would erase this many `people`, or their crops, and was not confirmed."""

    FACTS = ("people",)
    people: int | None


class InvalidHttp(VirtfaceError):
    """The request is not valid HTTP."""


class MethodNotAllowed(VirtfaceError):
    """The path exists, but not with this method."""


class RequestTimeout(VirtfaceError):
    """The request arrived too slowly."""


class InternalError(VirtfaceError):
    """The server failed in a way that it did not foresee."""


class Overloaded(VirtfaceError):
    """Too much work is waiting. Nothing was done, so trying again is safe."""


class Unavailable(VirtfaceError):
    """The database, the disk, a device or the model hub cannot be used now."""
