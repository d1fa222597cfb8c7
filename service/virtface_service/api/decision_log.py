"""Counts each decision and flag for the metrics and, with --log-decisions, writes a line for each decision."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass

from virtface_models.faces import Flag, PerhapsFace
from virtface_models.pipeline.compare import Verification
from virtface_service.answers import Identification
from virtface_service.api.metrics import Metrics

_log = logging.getLogger("virtface.decisions")


@dataclass
class DecisionLog:
    _metrics: Metrics
    lines: bool

    def verified(self, answer: Verification, gallery: str | None, person: str | None = None) -> None:
        flags = self.count((answer.face_a, answer.face_b), answer.flags)
        kind = "verify" if person is None else "verify_person"
        scores = {"similarity": answer.similarity, "threshold": answer.threshold}
        self._decided(kind, answer.match, gallery=gallery, person=person, **scores, flags=flags)

    def identified(self, answer: Identification, gallery: str) -> None:
        """A stranger's line has their best score, and names nobody."""
        for face in answer.faces:
            person = face.match.person if face.match else None
            best = face.match or next(iter(face.candidates), None)
            scores = {"similarity": best.similarity if best else None, "threshold": face.threshold}
            flags = self.count([face], face.flags)
            self._decided("identify", person is not None, gallery=gallery, person=person, **scores, flags=flags)

    def checked_liveness(self, live: bool | None) -> None:
        self._metrics.liveness[live].inc()

    def count(self, faces: Iterable[PerhapsFace | None], of_answer: Iterable[Flag] = ()) -> list[str]:
        flags = list(of_answer)
        for face in filter(None, faces):
            flags += face.quality.flags if face.quality else ()
            if face.liveness is not None:
                self.checked_liveness(face.liveness.live)
        for flag in flags:
            self._metrics.flags.labels(flag.code).inc()
        return sorted({flag.code for flag in flags})

    def _decided(self, kind: str, match: bool, **fields: object) -> None:
        self._metrics.decisions.labels(kind, "match" if match else "no_match").inc()
        if self.lines:
            _log.info("decision", extra={"fields": {"kind": kind, "match": match, **fields}})
