"""A request's images and embeddings, from multipart, JSON or a raw body."""

import asyncio
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass
from typing import Any, TypeAlias

from starlette.datastructures import Headers
from starlette.requests import Request

from virtface_models.answer import MODEL_EXAMPLE
from virtface_models.embedding import Embedding
from virtface_models.errors import Forbidden, InvalidRequest, TooLarge, UnsupportedFormat, VirtfaceError
from virtface_models.imaging.formats import format_of
from virtface_models.pipeline.decode import decode_base64
from virtface_service.api.uploads.body import Body
from virtface_service.api.uploads.documents import DETAILS, detail_from_form, is_json, parse_object
from virtface_service.api.uploads.multipart import Part, read_parts
from virtface_service.settings import MIB, Settings

_SNIFFED_BYTES = 256
_LARGEST_DIMENSION = 8192
_QUICK_TO_PARSE = 128 << 10
_PARSER = ThreadPoolExecutor(1, thread_name_prefix="parser")
"""One thread, since parsing holds Python's lock anyway, and each further one would keep a heap of large copies."""


Upload: TypeAlias = tuple[str, bytes | Embedding | VirtfaceError]
"""A field's name, with one image file or one embedding, or with the reason why its base64 could not be read."""


@dataclass(frozen=True)
class Uploads:
    """Only a form with `embeddings` lets one in. `details` are about the person, where the faces are to be stored."""

    contents: list[Any]
    details: dict[str, Any]

    def sources(self) -> list[Any]:
        for content in self.contents:
            if isinstance(content, VirtfaceError):
                raise copy(content)  # The error itself would hold every image in a cycle, through its traceback.
        return self.contents

    def probe(self) -> bytes | Embedding | list[bytes]:
        """One photo or embedding, or the frames of a burst."""
        if len(self.contents) > 1 and any(isinstance(content, Embedding) for content in self.contents):
            raise InvalidRequest("Only images can be a burst. Send one `embedding`, or the frames.", field="embedding")
        return self.sources() if len(self.contents) > 1 else self.sources()[0]


@dataclass(frozen=True)
class Form:
    """A dependency that reads a body of `images`. With `embeddings`, JSON may give `embedding_a` for `image_a`."""

    images: tuple[str, ...] = ("image",)
    repeatable: bool = False
    embeddings: bool = False
    stored: bool = False

    @property
    def vectors(self) -> tuple[str, ...]:
        return tuple(name.replace("image", "embedding") for name in self.images) if self.embeddings else ()

    @property
    def details(self) -> dict[str, dict[str, Any]]:
        return DETAILS if self.stored else {}

    async def __call__(self, request: Request) -> AsyncIterator[Uploads]:
        state = request.app.state
        pool = state.pools.enrolling if self.stored else state.pools.matching
        pool.queue.check_room()  # before the upload, which would be wasted
        started = time.perf_counter()
        with Body(request) as body:
            reader = _Reader(self, state.settings)
            uploads = await reader.read(body, request.headers)
            state.metrics.on_stage("upload", time.perf_counter() - started)
            for name, content in uploads:
                # An embedding needs no face at all, so a stolen door key could try one after another.
                if isinstance(content, Embedding) and request.state.caller.scope == "match":
                    detail = "A `match` key cannot send embeddings. Send a photo, or use a `read` key."
                    raise Forbidden(detail, field=name)
            yield Uploads([content for _, content in uploads], reader.details)

    def openapi(self) -> dict[str, Any]:
        def one_or_many(schema: dict[str, Any]) -> dict[str, Any]:
            return {"anyOf": [schema, {"type": "array", "items": schema}]} if self.repeatable else schema

        file = {"type": "string", "format": "binary"}
        text = {"type": "string", "description": "The file as base64, bare or as a data: URL."}
        vector = {"type": "array", "items": {"type": "number"}, "description": "In place of the image."}
        files = dict.fromkeys(self.images, {"type": "array", "items": file} if self.repeatable else file)
        fields = dict.fromkeys(self.images, one_or_many(text)) | dict.fromkeys(self.vectors, one_or_many(vector))
        if self.embeddings:
            fields["model"] = {"type": "string", "description": "An embedding's pack.", "examples": [MODEL_EXAMPLE]}
        files, fields = files | self.details, fields | self.details
        content: dict[str, Any] = {
            "multipart/form-data": {"schema": {"type": "object", "properties": files, "required": self.images}},
            "application/json": {
                "schema": {"type": "object", "properties": fields, "additionalProperties": False},
                "example": dict.fromkeys(self.images, "data:image/jpeg;base64,/9j/4AAQSkZJRg…"),
            },
        }
        if len(self.images) == 1:
            content["application/octet-stream"] = {"schema": file}
        return {"required": True, "content": content}


class _Reader:
    def __init__(self, form: Form, settings: Settings) -> None:
        self._form = form
        self._settings = settings
        self.details: dict[str, Any] = {}
        self._admitted = 0

    async def read(self, body: Body, headers: Headers) -> list[Upload]:
        """In request order; where the form has several fields, exactly one for each, in the form's order."""
        uploads, ordered = await self._receive(body, headers), []
        for name in self._form.images:
            given = [upload for upload in uploads if upload[0].replace("embedding", "image") == name]
            if not given:
                raise InvalidRequest(f"`{name}` is missing. {self._how()}", field=name)
            if len(given) > 1 and not self._form.repeatable:
                raise InvalidRequest(f"This route takes one `{name}`, and got {len(given)}. Send one.", field=name)
            ordered += given
        return ordered

    async def _receive(self, body: Body, headers: Headers) -> list[Upload]:
        image_bytes = int(self._settings.max_image_mib * MIB)
        request_bytes = int(self._settings.max_request_mib * MIB)
        body.limit(request_bytes, "The request", "Send fewer or smaller images, or raise --max-request-mib.")
        start = b""
        while len(start) < _SNIFFED_BYTES and (chunk := await body.read()):
            start += chunk
        head, content_type = start[:_SNIFFED_BYTES], headers.get("content-type", "")
        if is_json(head):
            return await self._from_json(body, start)
        if "boundary=" in content_type.lower() or head.startswith(b"--"):
            parts = await read_parts(body, start, content_type, part_bytes=image_bytes, admit=self._admit)
            self.details = {name: detail_from_form(name, data) for name, data, _ in parts if name in self.details}
            return [await _from_part(part) for part in parts if part.name not in self.details]
        if "json" in content_type.lower() and not _is_photo(head):
            return await self._from_json(body, start)
        if len(self._form.images) > 1 or head.startswith((b"image=", b"embedding=")):
            raise InvalidRequest(f"The body is neither multipart nor JSON. {self._how()}")
        body.limit(min(image_bytes, request_bytes), "The image", "Send a smaller file, or raise --max-image-mib.")
        return [("image", await body.rest(start))]

    async def _from_json(self, body: Body, start: bytes) -> list[Upload]:
        texts = [await body.rest(start)]  # In a list, so that the parser can free it before it decodes the images.
        if len(texts[0]) < _QUICK_TO_PARSE:
            return self._parse(texts)
        return await asyncio.wrap_future(_PARSER.submit(self._parse, texts))

    def _parse(self, texts: list[bytes]) -> list[Upload]:
        document = parse_object(texts.pop(), most_values=self._settings.max_images * _LARGEST_DIMENSION)
        model = document.pop("model", None) if self._form.embeddings else None
        self.details = {name: document.pop(name, None) for name in self._form.details}
        uploads: list[Upload] = []
        for name, value in document.items():
            if value is None:
                continue
            is_vector = name in self._form.vectors
            is_many = isinstance(value, list) and (not is_vector or (bool(value) and isinstance(value[0], list)))
            items = value[::-1] if is_many else [value]
            document[name] = value = None
            while items:
                self._admit(name, self._form.vectors)
                uploads.append(_from_vector(name, items.pop(), model) if is_vector else _from_text(name, items.pop()))
        return uploads

    def _admit(self, name: str, vectors: tuple[str, ...] = ()) -> None:
        if name in self.details:
            raise InvalidRequest(f"`{name}` is given twice. Send one.", field=name)
        if name in self._form.details:
            self.details[name] = None
            return
        if name not in self._form.images and name not in vectors:
            name = name[:64]
            raise InvalidRequest(f"The body takes no `{name}`. {self._how()} Options go in the query.", field=name)
        self._admitted += 1
        if self._admitted > self._settings.max_images:
            raise TooLarge(
                f"The request holds over {self._settings.max_images} images. Split it, or raise --max-images."
            )

    def _how(self) -> str:
        names = " and ".join(f"`{name}`" for name in self._form.images)
        vectors = " In JSON, an embedding with its `model` may stand for an image." if self._form.embeddings else ""
        return f"Send {names} as a multipart file, or as base64 in a JSON object.{vectors}"


def _is_photo(head: bytes) -> bool:
    try:
        return bool(format_of(head))
    except VirtfaceError:
        return False


async def _from_part(part: Part) -> Upload:
    if part.is_file or not part.data or not part.data.isascii():
        return part.name, part.data
    if len(part.data) < _SNIFFED_BYTES:
        raise UnsupportedFormat(
            f"`{part.name}` is a line of text, and the service opens no paths or URLs. "
            f"Send the file itself: curl -F {part.name}=@photo.jpg",
            field=part.name,
        )
    return await asyncio.wrap_future(_PARSER.submit(_from_text, part.name, part.data.decode()))


def _from_text(name: str, text: object) -> Upload:
    if not isinstance(text, str):
        raise InvalidRequest(f"`{name}` is not text. Send the file as base64, bare or as a data: URL.", field=name)
    try:
        return name, decode_base64(text)
    except VirtfaceError as error:
        return name, type(error)(f"{name}: {error.detail}", field=name)


def _from_vector(name: str, vector: object, model: object) -> Upload:
    if not isinstance(vector, list) or not {*map(type, vector)} <= {float, int}:
        raise InvalidRequest(f"`{name}` is not a list of numbers. Send it as /v1/embeddings gave it.", field=name)
    if not isinstance(model, str):
        raise InvalidRequest(f"`{name}` needs `model`: the id that /v1/embeddings gave with it.", field="model")
    try:
        return name, Embedding([*map(float, vector)], model)
    except OverflowError:
        raise InvalidRequest(f"`{name}` is not finite. Send it as /v1/embeddings gave it.", field=name) from None
