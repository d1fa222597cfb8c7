"""`virtface watch`. It may run beside a live server."""

import signal
import threading
from collections.abc import Iterable
from contextlib import ExitStack, closing
from importlib.util import find_spec
from typing import Annotated, Any

import typer

from virtface_models.errors import Unavailable
from virtface_models.options import PhotoOptions
from virtface_models.terminal import say_json
from virtface_service.cli import options

commands = typer.Typer()


@commands.command()
def watch(
    gallery: options.Gallery,
    source: Annotated[
        str, typer.Argument(envvar="VIRTFACE_SOURCE", help="A video file, an RTSP or HTTP address, or /dev/video0.")
    ],
    fps: Annotated[float, typer.Option(min=1, max=120, help="The most frames to look at in a second.")] = 5,
    min_face: Annotated[int, typer.Option(min=0, help="Ignore faces under this many pixels wide.")] = 40,
    liveness: Annotated[bool, typer.Option("--liveness", help="Name nobody who is on a print or a screen.")] = False,
    where: options.Where = None,
    fpir: options.Fpir = None,
    threshold: options.Threshold = None,
    webhook: Annotated[
        str | None, typer.Option(envvar="VIRTFACE_WEBHOOK", metavar="URL", help="Also POST each event here.")
    ] = None,
    *,
    site: options.Engines,
    _json: Annotated[bool, typer.Option("--json", help="Changes nothing, as events are always JSON.")] = False,
) -> None:
    """Print one JSON line when someone arrives, and one when they have left. --fpir holds for a whole visit.

    Example: virtface watch staff door.mp4
    """
    if not find_spec("av"):
        raise Unavailable("Reading video needs the extra `video`. In the checkout, run: pip install '.[video]'")
    from virtface_service.watching.video import Video
    from virtface_service.watching.watcher import Watcher
    from virtface_service.watching.webhook import Webhook

    def report(events: Iterable[dict[str, Any]]) -> None:
        for event in events:
            say_json(event)
            if hook:
                hook.send(event)

    stop, photo = threading.Event(), PhotoOptions(liveness=liveness, search="quick", min_face=min_face)
    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGINT):
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: stop.set()))
        stack.callback(stop.set)
        hook = stack.enter_context(closing(Webhook(webhook))) if webhook else None
        video, terms = Video(source, fps, stop), {"where": where or [], "fpir": fpir, "threshold": threshold}
        watcher = Watcher(stack.enter_context(site.open()), gallery, photo, live=video.is_live, **terms)
        stack.callback(report, watcher.close())
        for now, frame in video.frames():
            report(watcher.see(now, frame))
