"""A few consecutive frames, as one probe for each person in them."""

from collections.abc import Sequence
from contextlib import suppress

from virtface_models.engine import FaceEngine
from virtface_models.errors import MultipleFaces, NoFace, TooLarge, naming
from virtface_models.faces import Template
from virtface_models.options import PhotoOptions
from virtface_models.pipeline.decode import Source
from virtface_models.tracking.track import Track
from virtface_models.tracking.tracker import Tracker

MOST_FRAMES = 30


def people_in(
    engine: FaceEngine, frames: Sequence[Source], options: PhotoOptions, threshold: float | None = None
) -> list[Template]:
    """Largest first. With a choice of `face`, just the one who was chosen in most frames."""
    if len(frames) > MOST_FRAMES:
        raise TooLarge(f"A burst holds at most {MOST_FRAMES} frames, not {len(frames)}. Send fewer.", field="image")
    tracker = Tracker(engine.pack, threshold)
    for number, frame in enumerate(frames):
        with suppress(NoFace), naming("image"):
            tracker.add(number, engine.find(frame, options))
        if len(tracker.tracks) > engine.limits.faces:
            raise TooLarge(f"The frames show more than the limit of {engine.limits.faces} people. Send fewer.")
    for track in tracker.tracks[1:]:
        tracker.rejoin(track)
    tracks = sorted(tracker.tracks, key=lambda track: -track.face.quality.size)
    if not options.face or not tracks:
        # Tracks that never share a frame may be pieces of one stranger, who must not get a chance with each.
        return [_template(track, share=1 / (len(tracks) - len(track.beside))) for track in tracks]
    if options.face == "only" and len(tracks) > 1:
        raise MultipleFaces("The frames seem to show several people, and face=only allows one.", field="image")
    chosen = max(tracks, key=lambda track: (track.length, track.best[0].merit))
    rivalled = any(track is not chosen and 2 * track.length > chosen.length for track in tracks)
    return [_template(chosen, ambiguous=True, faces_seen=len(tracks)) if rivalled else _template(chosen)]


def _template(track: Track, *, share: float = 1, **changes: object) -> Template:
    last, best = track.latest, tuple(shot.time for shot in track.best)
    place = {"box": last.face.box, "landmarks": last.face.landmarks, "last_frame": last.time, "best_frames": best}
    face = track.face.model_copy(update=place | changes)
    return Template(face.embedding.vector, face, share)
