"""Step 6: are two faces the same person?"""

from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from virtface_models.answer import HIDDEN, Warnings, absent_if_none, like
from virtface_models.faces import Face, Flag, Flags, Pixels, ShownFace
from virtface_models.pipeline.decide import Decision
from virtface_models.pipeline.pair_rule import Ruling
from virtface_models.pipeline.same_picture import same_picture

_SAME_PICTURE = Flag(
    "same_picture",
    "Both faces are the very same picture, not two photos of one person: the same file twice, or a selfie that holds "
    "up the ID card that it is compared with. It does not show who was there.",
)


class Verification(Decision):
    """A face is null where an embedding stood in for the photo."""

    match: Annotated[bool, like(True)]
    similarity: Annotated[float | None, like(0.71, f"The embeddings' cosine. {HIDDEN}")] = None
    face_a: ShownFace | None = None
    face_b: ShownFace | None = None
    frames: Annotated[int | None, absent_if_none("Of a burst: how many frames decided.")] = None
    warnings: Warnings
    flags: Flags = ()
    same_picture: Annotated[bool, like(False, "Both faces are copies of one picture, so a match shows nothing.")]
    unraised: Decision | None = Field(default=None, exclude=True, repr=False)
    """What would apply to two good photos. It is never sent, so a client's answer has none."""

    @property
    def decision(self) -> Decision:
        return Decision(**self.model_dump(include=set(Decision.model_fields)))

    def __bool__(self) -> bool:
        """Otherwise `if engine.verify(a, b):` would admit everyone."""
        return self.match


def compare(
    similarity: float,
    ruling: Ruling,
    face_a: Face | None,
    face_b: Face | None,
    enrolled: Iterable[Pixels] = (),
) -> Verification:
    """The decision on a cosine, with what a caller should know. `enrolled` crops stand in for a missing `face_b`."""
    similarity = min(max(float(similarity), -1.0), 1.0)
    match = ruling.admits(similarity)
    others = [face_b.crop] if face_b else enrolled
    copies = bool(match and face_a and any(same_picture(face_a.crop, other) for other in others))
    flags = [_SAME_PICTURE] if copies else []
    warnings = [flag.detail for flag in flags]
    # Not against enrolled crops: a fixed camera's frames of a real person often count as one picture.
    if copies and face_a and face_b and (face_a.liveness or face_b.liveness):
        match = False
    for name, face in (("image_a", face_a), ("image_b", face_b)):
        prefix = f"{name}: " if face_a and face_b else ""
        if face and face.not_live:
            match = False
            flags.append(face.not_live)
            warnings.append(prefix + face.not_live.detail)
        if face and face.ambiguous:
            flags.append(several_faces(face))
            warnings.append(prefix + flags[-1].detail)
        if face and not face.quality.usable:
            warnings.append(f"{prefix}The face is too poor to match reliably. {' '.join(face.quality.warnings)}")
    # A cohort's flag tracks scores, which not every caller may learn, so it stays out of the sentences.
    warnings += [flag.detail for flag in ruling.flags if flag.code != "crowded"]
    flags += ruling.flags
    return Verification(
        **vars(ruling.decision),
        unraised=ruling.unraised,
        match=match,
        similarity=similarity,
        face_a=face_a,
        face_b=face_b,
        frames=face_a.frames if face_a else None,
        warnings=tuple(warnings),
        flags=tuple(flags),
        same_picture=copies,
    )


def several_faces(face: Face) -> Flag:
    return Flag("several_faces", f"None of the {face.faces_seen} faces clearly dominates. Check which was used.")
