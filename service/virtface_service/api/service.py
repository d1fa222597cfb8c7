"""Everything that lives as long as the process, opened from its settings."""

from virtface_models.cpus import available_cpus
from virtface_models.engine import Limits
from virtface_service.api.access import Access
from virtface_service.api.body import Buffer
from virtface_service.api.metrics import Metrics
from virtface_service.api.pools import Pool
from virtface_service.api.readiness import Readiness
from virtface_service.deployment import Deployment
from virtface_service.settings import MIB, Settings

_RECORD_THREADS = 4
_KEY_THREADS = 2
_KEY_QUEUE = 1024


class Service:
    def __init__(self, settings: Settings) -> None:
        threads = settings.threads or available_cpus()
        self.settings = settings
        self.metrics = Metrics()
        limits = Limits(
            image_bytes=int(settings.max_image_mib * MIB), megapixels=settings.max_megapixels, faces=settings.max_faces
        )
        self.deployment = Deployment(
            data_dir=settings.data_dir,
            database_url=settings.database_url,
            model=settings.model,
            device=settings.device,
            limits=limits,
            threads=threads,
            on_stage=self.metrics.on_stage,
        )
        self.engine = engine = self.deployment.engine
        # Apart, so that a deletion never waits behind photos, nor a key check behind a long deletion.
        self.photos = Pool("photos", threads=threads, queue=settings.max_queue, patience=settings.timeout)
        self.records = Pool("records", threads=_RECORD_THREADS, queue=settings.max_queue, patience=settings.timeout)
        key_checks = Pool("keys", threads=_KEY_THREADS, queue=_KEY_QUEUE, patience=settings.timeout)
        self._pools = (self.photos, self.records, key_checks)
        # A request within its own limit must fit when it is alone, or it would be told to retry for ever.
        self.buffer = Buffer(int(max(settings.max_buffer_mib, settings.max_request_mib) * MIB))
        self.access = Access(settings, self.deployment.keys, key_checks)
        self.readiness = Readiness(self.deployment)

        self.metrics.model.info({"id": engine.pack.id, "device": engine.device, "runtime": engine.runtime})
        self.metrics.buffered.set_function(lambda: self.buffer.used)
        for pool in self._pools:
            self.metrics.queued.labels(pool.name).set_function(pool.waiting)

    def close(self) -> None:
        for pool in self._pools:
            pool.close()
        self.readiness.close()
        self.deployment.close()
