"""Prometheus metrics, summed over the workers. Labels come from fixed sets (routes, stages), never from a request."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, Metric, ProcessCollector
from prometheus_client.metrics import disable_created_metrics
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_OUTCOMES = {True: "live", False: "refused", None: "unjudged"}


class Metrics:
    def __init__(self, *, shared: bool = False) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        own = None if shared else self.registry
        if shared:
            MultiProcessCollector(self.registry)  # type: ignore[no-untyped-call]
            self.registry.register(_Processes())
        else:
            ProcessCollector(registry=own)
        gauge = partial(Gauge, registry=own, multiprocess_mode="livesum")
        self.buffered = gauge("virtface_buffered_bytes", "Bytes of request bodies in memory.")
        queued = gauge("virtface_queued_requests", "Requests waiting for a thread.", ["pool"])
        self.queued = {pool: queued.labels(pool) for pool in ("photos", "records", "keys")}
        counter, histogram = partial(Counter, registry=own), partial(Histogram, buckets=_SECONDS, registry=own)
        self.model = Info("virtface_model", "The pack that serves routes without a gallery.", registry=self.registry)
        self.decisions = counter("virtface_decisions", "Faces or pairs judged.", ["kind", "outcome"])
        self.flags = counter("virtface_flags", "Flags raised on faces and decisions.", ["code"])
        liveness = counter("virtface_liveness", "Faces checked for liveness.", ["outcome"])
        self.liveness = {live: liveness.labels(outcome) for live, outcome in _OUTCOMES.items()}
        self.requests = counter("virtface_requests", "Requests answered.", ["method", "route", "status"])
        self.request_seconds = histogram("virtface_request_seconds", "Time to answer.", ["method", "route"])
        self._stage_seconds = histogram("virtface_stage_seconds", "Time in each stage of a photo.", ["stage"])
        self._stage_seconds.labels("queue")  # Opens the histograms' file now, and not in the midst of a request.

    def on_stage(self, stage: str, seconds: float) -> None:
        self._stage_seconds.labels(stage).observe(seconds)


class _Processes(Collector):
    """The `process_*` metrics of each worker. Their sums would mislead, since workers share pages and are replaced."""

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for file in Path(os.environ[FOLDER_VARIABLE]).glob("gauge_livesum_*.db"):  # one for each live worker
            pid = file.stem.rpartition("_")[2]
            for found in ProcessCollector(pid=partial(int, pid), registry=None).collect():
                family = families.setdefault(found.name, Metric(found.name, found.documentation, found.type))
                family.samples += [sample._replace(labels={"worker": pid}) for sample in found.samples]
        yield from families.values()
