"""The frames of a file, a stream or a camera. No message repeats the source, as its address may hold a password."""

import logging
import math
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias, cast

import av
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from PIL import Image

from virtface_models.errors import InvalidImage, InvalidRequest, VirtfaceError

Frames: TypeAlias = Iterator[tuple[float, Image.Image | None]]
"""With their times in seconds. None says only that time has passed."""

_log = logging.getLogger("virtface.watch")
_SCHEMES = ("rtsp", "rtsps", "http", "https")
_REFUSALS = (av.error.HTTPUnauthorizedError, av.error.HTTPForbiddenError)
# In seconds: to connect and to read; the longest rest between tries; and the ages at which a packet is no longer
# looked at, and no longer decoded.
_TIMEOUTS, _LONGEST_REST, _LATE, _STALE = (10, 5), 5, 0.3, 2


class Video:
    """A live source is timed by `time.monotonic`, and a file from its start."""

    def __init__(self, source: str, fps: float, stop: threading.Event) -> None:
        self._source, self._interval, self._stop = source, 1 / fps, stop
        self._format: str | None = None
        self._arrivals: deque[tuple[float, Any, _Decoder]] = deque()  # When each packet came, and what decodes it.
        self._arrived = threading.Event()
        self._refusal: VirtfaceError | None = None
        scheme = source.partition("://")[0].lower() if "://" in source else None
        if scheme not in (None, *_SCHEMES):
            raise InvalidRequest(f"An address must begin with {', '.join(_SCHEMES)}.")
        if not scheme and source.startswith(("/dev/video", "/dev/v4l/")):
            self._format = "v4l2"
        elif not scheme and source.isdecimal() and not Path(source).exists():
            linux = sys.platform == "linux"
            self._format, self._source = ("v4l2", f"/dev/video{source}") if linux else ("avfoundation", source)
        elif not scheme:
            self._source = f"file:{source}"
        self.is_live = bool(scheme or self._format)
        if scheme in ("http", "https"):
            try:
                with self._open() as container:
                    self.is_live = container.duration is None
            except av.FFmpegError as error:
                if not isinstance(error, OSError | av.error.ExitError | av.error.HTTPServerError):
                    raise _unreadable(error) from None

    def frames(self) -> Frames:
        return self._live() if self.is_live else self._recorded()

    def _open(self) -> InputContainer:
        options = {"rtsp_transport": "tcp", "allowed_media_types": "video", "analyzeduration": "1000000"}
        container = av.open(self._source, "r", self._format, options, metadata_errors="ignore", timeout=_TIMEOUTS)
        if not (stream := container.streams.best("video")) or not stream.codec_context:
            container.close()
            raise InvalidRequest("The source has no video that can be decoded. Give one in H.264 or H.265.")
        return container

    def _recorded(self) -> Frames:
        now, due, before = 0.0, 0.0, None
        try:
            with self._open() as container:
                decoder = _Decoder(container)
                for frame in (each for packet in container.demux(decoder.stream) for each in decoder.decode(packet)):
                    if before:  # A recorder's clock may start anew within a file, and a bare stream has none.
                        step = (frame.time or 0) - (before.time or 0)
                        now += step if step > 0 else 1 / float(decoder.stream.guessed_rate or 25)
                    before = frame
                    if self._stop.is_set():
                        return
                    if now + 1e-3 >= due:
                        due = max(due + self._interval, now)
                        yield now, decoder.picture(frame)
        except av.FFmpegError as error:
            raise _unreadable(error) from None
        if not before:
            raise InvalidImage("No frame of the video can be decoded. Give the whole file.")
        if decoder.damaged:
            _log.warning("%d damaged parts of the video were passed over.", decoder.damaged)

    def _live(self) -> Frames:
        threading.Thread(target=self._receive, name="video", daemon=True).start()
        shown, skipping = -math.inf, False
        while not self._stop.is_set():
            self._arrived.clear()
            if self._refusal:
                raise self._refusal
            try:
                arrived, packet, decoder = self._arrivals.popleft()
            except IndexError:
                if not self._arrived.wait(0.25):
                    yield time.monotonic(), None
                continue
            age = time.monotonic() - arrived
            # After a packet is left out, nothing decodes rightly until the next keyframe.
            skipping = age > _STALE or (skipping and not packet.is_keyframe)
            frames = [] if skipping else decoder.decode(packet)
            if frames and arrived - shown >= (0.9 * self._interval if age < _LATE else 1):
                shown = arrived
                yield arrived, decoder.picture(frames[-1])

    def _receive(self) -> None:
        """Only takes packets off the wire, which is quick, so that their times of arrival are true."""
        rest, fault, worked = 0.25, None, False
        while not self._stop.is_set():
            try:
                with self._open() as container:
                    decoder = _Decoder(container)
                    for packet in container.demux(decoder.stream):
                        if self._stop.is_set():
                            return
                        if fault:
                            _log.warning("The source is back.")
                        rest, fault, worked, now = 0.25, None, True, time.monotonic()
                        self._arrivals.append((now, packet, decoder))
                        with suppress(IndexError):
                            while now - self._arrivals[0][0] > 2 * _STALE:
                                self._arrivals.popleft()
                        self._arrived.set()
                cause = "it ended"
            except Exception as error:
                if not worked and (self._format or isinstance(error, (*_REFUSALS, VirtfaceError))):
                    self._refusal = _unreadable(error)
                    return
                cause = _cause(error)
            if cause != fault:
                _log.warning("The source gives no frames (%s). Trying again until it does.", cause)
            fault, rest = cause, min(2 * rest, _LONGEST_REST)
            self._stop.wait(rest)


class _Decoder:
    """Goes on working once its container is closed."""

    def __init__(self, container: InputContainer) -> None:
        self.stream = cast(Any, container.streams.best("video"))
        self.damaged = 0
        self._codec = self.stream.codec_context
        self._pixel_aspect = float(self.stream.sample_aspect_ratio or 1)
        self._reformatter = VideoReformatter()

    def decode(self, packet: Any) -> list[av.VideoFrame]:
        try:
            return list(self._codec.decode(packet))
        except av.FFmpegError:
            self.damaged += 1
            return []

    def picture(self, frame: av.VideoFrame) -> Image.Image:
        """As a player shows it: with square pixels, and upright."""
        width, height = frame.width * max(self._pixel_aspect, 1), frame.height / min(self._pixel_aspect, 1)
        pixels = self._reformatter.reformat(frame, round(width), round(height), "rgb24").to_ndarray()
        picture = Image.fromarray(pixels)
        return picture.rotate(frame.rotation, expand=True) if frame.rotation else picture


def _cause(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or getattr(error, "detail", type(error).__name__))


def _unreadable(error: Exception) -> VirtfaceError:
    if isinstance(error, VirtfaceError):
        return error
    cure = "Check its user and password." if isinstance(error, _REFUSALS) else "Give a video file, stream or camera."
    return InvalidRequest(f"The source cannot be read: {_cause(error)}. {cure}")
