"""Under too much work, and when told to stop.

VIRTFACE_TEST_OVERLOAD_SECONDS=60 runs the long form, and VIRTFACE_TEST_WORKERS=2 runs it with several workers.
"""

import asyncio
import os
import random
import re
import shutil
import socket
import struct
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from tests.conftest import require
from tests.service.api.conftest import gauge, refused, serving
from tests.service.api.wire import answer, connect, embedding_of, exchange, head
from tests.service.live import WORKERS, live_server, wait_until
from virtface_models.errors import Overloaded
from virtface_service.api.metrics import Metrics
from virtface_service.api.work.pools import Pools
from virtface_service.deployment import Deployment

SECONDS = float(os.environ.get("VIRTFACE_TEST_OVERLOAD_SECONDS", "3"))
SMALL = ("--workers", WORKERS, "--threads", WORKERS, "--max-queue", 4)


@pytest.mark.slow
def test_ten_times_its_capacity_with_clients_that_hang_up_gets_only_right_answers_and_503s(tmp_path, ada, bob):
    require(sys.platform == "linux", "reads memory from /proc")
    # Many images in each, so that the sender can outrun the service tenfold on the same machine.
    requests = [embedding_of([ada] * 16), embedding_of([bob] * 16)]
    with serving(tmp_path, *SMALL) as server, ThreadPoolExecutor(64) as senders:
        right = [exchange(server, request).json() for request in requests]
        assert right[0] != right[1]
        before = gauge(server, "process_cpu_seconds_total")
        for request in requests * 2:
            exchange(server, request)
        capacity = 4 / (gauge(server, "process_cpu_seconds_total") - before)
        memory = server.memory_mib()

        def send(number):
            chance, request = random.Random(number), requests[number % 2]
            if chance.random() < 0.25:
                with connect(server) as connection:
                    connection.sendall(request[: chance.choice([None, chance.randrange(len(request))])])
                    time.sleep(chance.uniform(0, 2 / capacity))
                return "hung up"
            response = exchange(server, request)
            if response.status_code == 200:
                assert response.json() == right[number % 2]
            else:
                refused(response, 503, "overloaded")
                assert response.headers["retry-after"] == "1"
            return response.status_code

        sent, probes, started = [], [], time.monotonic()
        for number in range(int(10 * capacity * SECONDS)):
            time.sleep(max(0, started + number / (10 * capacity) - time.monotonic()))
            sent.append(senders.submit(send, number))
            if number % 100 == 0:
                probes += [senders.submit(exchange, server, head("GET", path)) for path in ("/healthz", "/readyz")]
        statuses = Counter(future.result() for future in sent)
        growth = server.memory_mib("VmHWM") - memory
        print(f"capacity {capacity:.0f}/s, {time.monotonic() - started:.0f} s, {statuses}, {growth:.0f} MiB more")

        assert set(statuses) == {200, 503, "hung up"}
        assert {probe.result().status_code for probe in probes} == {200}
        assert growth < 64
        wait_until(lambda: gauge(server, "virtface_buffered_bytes") == 0)
        assert gauge(server, 'virtface_queued_requests{pool="photos"}') == 0
        assert not [event for event in server.events() if event["level"] == "error"]
        assert [exchange(server, request).json() for request in requests] == right


@pytest.mark.slow
@pytest.mark.parametrize("afterwards", ["stays connected", "resets"])
def test_a_refused_upload_is_not_kept_in_memory_when_its_client(tmp_path, afterwards):
    require(sys.platform == "linux", "reads memory from /proc")
    request = head("POST", "/v1/embeddings?no_such_option=1", content_length=1 << 20) + bytes(60 << 10)
    with serving(tmp_path) as server, ExitStack() as connections:
        refused(exchange(server, request), 422, "invalid_request")
        memory = server.memory_mib()
        for _ in range(400):
            connection = connections.enter_context(connect(server))
            connection.sendall(request)
            assert answer(connection).status_code == 422
            if afterwards == "resets":
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                connection.close()
        assert server.memory_mib() - memory < 400 * len(request) / 2 / 2**20


@pytest.mark.slow
def test_writers_who_hang_up_at_random_lose_no_write_and_bring_nobody_back(tmp_path, database_url, ada):
    def enrol_and_perhaps_erase(number):
        """Whether the person must be there afterwards."""
        chance, person = random.Random(number), f"/v1/galleries/g/people/{number}"
        request = head("POST", f"{person}/faces", content_length=len(ada)) + ada
        if chance.random() < 0.5:
            response = exchange(server, request)
            if response.status_code != 201:
                refused(response, 503, "overloaded")
            return response.status_code == 201
        with connect(server) as connection:
            connection.sendall(request)
            time.sleep(chance.expovariate(20))
        wait_until(lambda: exchange(server, head("DELETE", person)).status_code in (204, 404))
        return False

    flags = (*SMALL, *(["--database-url", database_url] if database_url else []))
    with serving(tmp_path, *flags) as server, ThreadPoolExecutor(10) as senders:
        server.http.put("/v1/galleries/g")
        kept = list(senders.map(enrol_and_perhaps_erase, range(int(20 * SECONDS))))
    assert not [event for event in server.events() if event["level"] == "error"]
    assert {201, 499} <= {event.get("status") for event in server.events()}
    with Deployment(data_dir=tmp_path, database_url=database_url) as stopped:
        assert stopped.galleries.get("g").people == sum(kept)
        assert all(stopped.people.get("g", str(number)).faces for number, is_kept in enumerate(kept) if is_kept)


def test_work_that_waited_too_long_is_not_done():
    async def scenario():
        pools, gate, done = Pools(cores=1, room=1, timeout=0.5, metrics=Metrics()), threading.Event(), []
        running = asyncio.create_task(pools.run(pools.photos, gate.wait))
        waiting = asyncio.create_task(pools.run(pools.photos, lambda: done.append(1)))
        await asyncio.sleep(0)
        try:
            with pytest.raises(Overloaded, match="Too many"):
                await pools.run(pools.photos, lambda: done.append(2))
            with pytest.raises(Overloaded, match="too long"):
                await waiting
        finally:
            gate.set()
        await running
        await pools.run(pools.photos, lambda: done.append(3))
        pools.close()
        return done

    assert asyncio.run(scenario()) == [3]


@pytest.mark.slow
def test_sigterm_finishes_the_requests_in_flight_and_takes_no_more(tmp_path, ada):
    def is_refusing():
        try:
            connect(server).close()
        except ConnectionError:
            return True

    with serving(tmp_path) as server, connect(server) as upload:
        server.http.put("/v1/galleries/g")
        upload.sendall(head("POST", "/v1/galleries/g/people/ada/faces", content_length=len(ada)) + ada[:1000])
        wait_until(lambda: gauge(server, "virtface_buffered_bytes") == 1000)
        server.process.terminate()
        wait_until(is_refusing)
        upload.sendall(ada[1000:])
        assert answer(upload).status_code == 201
        assert server.process.wait(120) == 0
    assert "Traceback" not in server.log()


@pytest.mark.slow
def test_with_local_weights_it_connects_nowhere_and_writes_no_temporary_file(tmp_path, with_sface, ada):
    require(shutil.which("strace"), "needs strace")
    calls, data_dir = tmp_path / "calls", tmp_path / "data"
    strace = ["strace", "-D", "-f", "--seccomp-bpf", "-qq", "-o", calls, "-e", "trace=connect,sendto,bind,openat"]
    with socket.create_server(("127.0.0.1", 0)) as hub:
        env = {"HF_HUB_OFFLINE": 0, "HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}"}
        with (
            live_server(data_dir, launcher=strace, env=env | {"PYTHONDONTWRITEBYTECODE": 1}) as server,
            httpx.Client(base_url=server.url, timeout=120) as http,
        ):
            assert http.get("/v1/model").json()["name"] == "sface"
            http.put("/v1/galleries/g")
            large = {"image": ada.ljust(8 << 20, b"\0")}
            assert http.post("/v1/galleries/g/people/ada/faces", files=large).status_code == 201
            assert http.post("/v1/galleries/g/identify", files=large).json()["faces"][0]["match"]
    start, _, serving_calls = calls.read_text().partition(f"{data_dir}/packs")
    assert re.search(r"bind\(.*AF_INET", start)
    assert not re.findall(r"(?:connect|sendto)\(.*AF_INET.*", start + serving_calls)
    written = re.findall(r'openat\(\w+, "(.*?)", \S*(?:O_WRONLY|O_RDWR)', serving_calls)
    assert written
    assert [path for path in written if not path.startswith(str(data_dir))] == []
