"""Follows a video against a gallery, which may change meanwhile."""

import logging
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from PIL import Image

from virtface_models.errors import TooLarge, Unavailable, VirtfaceError
from virtface_models.faces import Template
from virtface_models.options import PhotoOptions
from virtface_models.tracking.tracker import Tracker
from virtface_service.answers import IdentifiedFace
from virtface_service.deployment import Deployment
from virtface_service.watching.visits import Event, Visits

_log = logging.getLogger("virtface.watch")


class Watcher:
    """`terms` are identify's. With `live`, times are `time.monotonic`'s, and a failing database is outlasted."""

    def __init__(
        self, deployment: Deployment, gallery: str, options: PhotoOptions, *, live: bool, **terms: Any
    ) -> None:
        self._deployment, self._gallery, self._asked = deployment, gallery, options
        self._live, self._terms = live, terms
        self._setting: tuple[int, str, bool] | None = None
        self._fault: str | None = None
        self._follow_gallery()
        # Fails now on a wrong option or missing weights, and not at the first visit.
        deployment.matcher.identify(gallery, [], options, **terms)
        self._engine.find(Image.new("RGB", (64, 64)), self._options)

    def see(self, now: float, frame: Image.Image | None) -> Iterator[Event]:
        try:
            yield from self._follow_gallery()
            yield from self._visits.leaving(now)
            if frame:
                self._tracker.add(now, self._engine.find(frame, self._options, partial(self._tracker.sift, now)))
                yield from self._visits.arriving(now)
            self._fault = None
        except (Unavailable, TooLarge) as error:
            if not self._live:
                raise
            if error.detail != self._fault:
                _log.warning("Frames are being passed over. %s", error.detail)
            self._fault = error.detail

    def close(self) -> Iterator[Event]:
        """Ends the open visits, even if the gallery is gone."""
        try:
            yield from self._visits.leaving(math.inf)
        except VirtfaceError:
            yield from self._visits.leaving(math.inf, ask=False)

    def _follow_gallery(self) -> list[Event]:
        """Frames that another model embedded, or that were not checked for liveness, can decide nothing more."""
        gallery = self._deployment.galleries.find(self._gallery)
        setting = (gallery.id, gallery.model, gallery.require_liveness or self._asked.liveness)
        if setting == self._setting:
            return []
        packs = self._deployment.packs
        self._engine, self._options = packs.engine(packs.of(gallery)), replace(self._asked, liveness=setting[2])
        ended = list(self.close()) if self._setting else []
        self._setting, self._tracker = setting, Tracker(self._engine.pack, self._terms.get("threshold"))
        self._visits: Visits = Visits(self._tracker, self._identify, _iso if self._live else partial(round, ndigits=2))
        packs.free_unused()
        return ended

    def _identify(self, probe: Template) -> IdentifiedFace:
        return self._deployment.matcher.identify(self._gallery, probe, top_k=1, **self._terms).faces[0]


def _iso(moment: float) -> str:
    then = datetime.fromtimestamp(time.time() - time.monotonic() + moment, UTC)
    return then.isoformat(timespec="milliseconds").replace("+00:00", "Z")
