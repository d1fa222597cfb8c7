"""Routes that work on the request's own images and store nothing."""

from typing import Annotated

from fastapi import Depends, Response

from virtface_models.pipeline.compare import Verification
from virtface_service.answers import Embeddings
from virtface_service.api.auth import match_keys
from virtface_service.api.routes.contract import Call, Router, file_of, needs
from virtface_service.api.routes.options import EmbedOptions, PairOptions, PreviewOptions, Query
from virtface_service.api.uploads.reader import Form, Uploads

router = Router(prefix="/v1", tags=["photos"])

_Pair = Annotated[Uploads, Depends(Form(("image_a", "image_b"), embeddings=True))]
_Images = Annotated[Uploads, Depends(Form(repeatable=True))]
_Image = Annotated[Uploads, Depends(Form())]


@router.post("/verify", **needs("match", "not_found", "no_face", "multiple_faces", "not_live", "model_mismatch"))
async def verify(options: Query[PairOptions], pair: _Pair, call: Call) -> Verification:
    """Do two photos show the same person?"""
    run = call.compute if options.gallery is None and options.model is None else call.match
    answer = await run(call.deployment.photos.verify, pair.sources(), options.pair(), **options.others())
    call.decisions.verified(answer, options.gallery)
    return match_keys.verification(answer, of_pair=True) if call.caller.scope == "match" else answer


@router.post("/embeddings", **needs("read", "not_found", "multiple_faces"))
async def embed(options: Query[EmbedOptions], images: _Images, call: Call) -> Embeddings:
    """Every face of each image, with its embedding. One unreadable image of several gets its own `error`."""
    answer = await call.match(call.deployment.photos.embed, images.contents, options.photo(), **options.others())
    call.decisions.count(face for result in answer.results for face in result.faces)
    return answer


@router.post("/preview", response_class=Response, **needs("match", answers=file_of("image/jpeg")))
async def preview(options: Query[PreviewOptions], images: _Image, call: Call) -> Response:
    """The image as an upright JPEG that any browser shows.

    `X-Image-Width` and `X-Image-Height` give its full size, which is what boxes and landmarks refer to.
    """
    jpeg, width, height = await call.compute(call.deployment.engine.preview, images.sources()[0], options.size)
    return Response(jpeg, headers={"X-Image-Width": str(width), "X-Image-Height": str(height)}, media_type="image/jpeg")
