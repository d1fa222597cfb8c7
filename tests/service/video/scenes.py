"""Frames with the sample faces in them, and video files of frames."""

from fractions import Fraction

import av
from PIL import Image


def scene(samples, places):
    """`places` has the left edge of each photo, such as `{"s1/3": 20}`."""
    frame = Image.new("RGB", (320, 176), (70, 70, 70))
    for photo, left in places.items():
        frame.paste(Image.open(samples / f"{photo}.png"), (left, 32))
    return frame


def write_clip(path, frames, *, rate=5, rotation=0, pixel_aspect=1):
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", rate, {"preset": "ultrafast", "crf": "18", "g": "5"})
        stream.width, stream.height = frames[0].size
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect)
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_image(frame)))
        file.mux(stream.encode())
    return path
