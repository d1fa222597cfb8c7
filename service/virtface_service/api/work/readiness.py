"""Whether this process should get traffic: its indexes are loaded and its database answers."""

import asyncio
from concurrent.futures import ThreadPoolExecutor, wait

from virtface_models.errors import Unavailable
from virtface_service.deployment import Deployment

_WAIT_SECONDS = 2


class Readiness:
    """Probes share one check on a thread of its own, so they neither queue behind photos nor pile up."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="readiness")
        self._warm = False
        self._running = self._thread.submit(self._look)

    def _look(self) -> None:
        if not self._warm:
            self._deployment.warm_up()
            self._warm = True
        self._deployment.check()

    def await_loading(self) -> None:
        wait([self._running])

    async def check(self) -> None:
        if self._running.done():
            self._running = self._thread.submit(self._look)
        look = asyncio.wrap_future(self._running)
        done, _ = await asyncio.wait([look], timeout=_WAIT_SECONDS)
        if not done:
            cause = "The database does not answer" if self._warm else "The galleries are still loading"
            raise Unavailable(f"{cause}. Try again shortly.")
        look.result()

    def close(self) -> None:
        self._thread.shutdown()
