"""Work that nobody waits for is dropped, and no request keeps the photo threads from the others.

The server runs in this process, so that a test can let photos through its one thread one at a time.
"""

import socket
import sqlite3
import sys
import threading
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import httpx
import pytest
import uvicorn

from tests.service.api.conftest import MODEL, gauge, refused, serving
from tests.service.api.wire import answer, connect, embedding_of, head
from tests.service.live import wait_until
from virtface_service.api import create_app
from virtface_service.api.connection import Connection
from virtface_service.api.metrics import Metrics
from virtface_service.data_folder import DataFolder
from virtface_service.settings import Settings

ADA = "/v1/galleries/g/people/ada"


@pytest.fixture
def server(request, tmp_path, monkeypatch, ada):
    """After `hold()`, each photo waits in its thread for a `permits.release()`. `photos` counts those that began."""
    server = SimpleNamespace(photos=0, permits=threading.Semaphore(1000))

    def on_stage(_, stage, seconds):
        if stage == "decode":
            server.photos += 1
            assert server.permits.acquire(timeout=120)

    def hold():
        server.photos, server.permits = 0, threading.Semaphore(0)

    monkeypatch.setattr(Metrics, "on_stage", on_stage)
    app = create_app(Settings(data_dir=tmp_path, model=MODEL, threads=1, timeout=getattr(request, "param", 60)))
    running = uvicorn.Server(uvicorn.Config(app, http=Connection, log_config=None, timeout_keep_alive=60))
    server.uvicorn = running
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server.url, server.hold, server.state = f"http://127.0.0.1:{listener.getsockname()[1]}", hold, app.state
        app.state.deployment.galleries.put("g", {})
        app.state.deployment.enroller.enroll("g", "ada", [ada])
        thread = threading.Thread(target=running.run, args=([listener],))
        thread.start()
        with httpx.Client(base_url=server.url, timeout=120) as server.http:
            yield server
        server.permits.release(1000)
        running.should_exit = True
        thread.join()


@contextmanager
def locked(data_dir):
    """Holds the write lock, as a restore beside the service does."""
    with closing(sqlite3.connect(DataFolder(data_dir).database, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def sent(server, request):
    connection = connect(server)
    connection.sendall(request)
    return connection


def enrolment(person, photo):
    return head("POST", f"/v1/galleries/g/people/{person}/faces", content_length=len(photo)) + photo


def people_after_all_work(server):
    for pool in (server.state.pools.enrolling, server.state.pools.writing):
        pool.threads.shutdown()
    return [item["person"] for item in server.http.get("/v1/galleries/g/people").json()["items"]]


def test_a_queued_enrolment_whose_client_has_gone_does_not_bring_an_erased_person_back(server, ada_again, bob):
    server.hold()
    with sent(server, embedding_of([bob])) as busy:
        wait_until(lambda: server.photos == 1)
        with sent(server, enrolment("ada", ada_again)):
            wait_until(lambda: gauge(server, 'virtface_queued_requests{pool="photos"}') == 1)
        wait_until(lambda: gauge(server, 'virtface_queued_requests{pool="photos"}') == 0)
        assert server.http.delete(ADA).status_code == 204
        server.permits.release(2)
        assert answer(busy).status_code == 200
    assert people_after_all_work(server) == []
    assert server.photos == 1


def test_a_batch_takes_turns_with_a_small_request_and_stops_when_its_client_goes(server, ada, bob):
    server.hold()
    with sent(server, embedding_of([bob] * 30)):
        wait_until(lambda: server.photos == 1)
        with sent(server, head("POST", "/v1/galleries/g/identify", content_length=len(ada)) + ada) as small:
            wait_until(lambda: server.state.pools.photos.threads._work_queue.qsize() == 1)
            server.permits.release(2)
            assert answer(small).json()["faces"][0]["match"]["person"] == "ada"
        wait_until(lambda: server.photos == 3)
    wait_until(lambda: gauge(server, "virtface_buffered_bytes") == 0)
    server.permits.release(30)
    server.state.pools.matching.threads.shutdown()
    assert server.photos == 3


@pytest.mark.parametrize("server", [2], indirect=True)
def test_a_batch_outlasts_the_timeout_while_work_that_never_began_is_refused(server, ada, bob):
    server.hold()
    with sent(server, embedding_of([bob] * 3)) as batch:
        wait_until(lambda: server.photos == 1)
        refused(server.http.post("/v1/galleries/g/people/late/faces", content=ada), 503, "overloaded")
        server.permits.release(4)
        assert len(answer(batch).json()["results"]) == 3
    assert people_after_all_work(server) == ["ada"]


@pytest.mark.slow
def test_writers_who_wait_for_the_lock_keep_no_reader_waiting_and_commit_only_for_a_client(server, tmp_path, ada, bob):
    server.photos = 0
    with ExitStack() as stack:
        with locked(tmp_path):
            patient = stack.enter_context(sent(server, enrolment("patient", bob)))
            wait_until(lambda: server.photos == 1)
            with ExitStack() as impatient:
                for number in range(20):
                    impatient.enter_context(sent(server, enrolment(f"gone{number}", bob)))
                for _ in range(6):
                    impatient.enter_context(sent(server, head("DELETE", ADA)))
                wait_until(lambda: server.photos > 10 and server.state.pools.writing.queue.admitted == 6)
                assert server.http.post("/v1/galleries/g/identify", content=ada).json()["faces"][0]["match"]
                assert server.http.get(ADA).status_code == 200
            pools = server.state.pools
            wait_until(lambda: (pools.enrolling.queue.admitted, pools.writing.queue.admitted) == (1, 0))
        assert answer(patient).status_code == 201
    assert people_after_all_work(server) == ["ada", "patient"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows a hang-up that nobody has read")
def test_nothing_commits_for_a_client_whose_hang_up_the_event_loop_has_not_seen_yet(server, bob):
    server.hold()
    stalled, go_on = threading.Event(), threading.Event()
    with sent(server, enrolment("gone", bob)):
        wait_until(lambda: server.photos == 1)
        loop = next(iter(server.uvicorn.server_state.connections)).loop
        loop.call_soon_threadsafe(lambda: stalled.set() or go_on.wait(120))
        assert stalled.wait(120)
    server.permits.release()
    server.state.pools.enrolling.threads.shutdown()
    go_on.set()
    assert people_after_all_work(server) == ["ada"]


@pytest.mark.parametrize("server", [1], indirect=True)
def test_a_write_that_was_answered_with_a_timeout_never_commits(server, tmp_path):
    with locked(tmp_path):
        refused(server.http.delete(ADA), 503, "unavailable")
    assert people_after_all_work(server) == ["ada"]


@pytest.mark.slow
def test_sigterm_waits_for_neither_a_long_batch_nor_the_database(tmp_path, couple):
    with (
        serving(tmp_path, "--timeout", 1, "--threads", 1, "--max-images", 2000) as server,
        locked(tmp_path),
        sent(server, head("PUT", "/v1/galleries/g")),
        sent(server, embedding_of([couple] * 2000)) as batch,
    ):
        wait_until(lambda: 'stage="embed"' in server.http.get("/metrics").text)
        server.process.terminate()
        assert server.process.wait(25) == 0
        assert "stopping" in refused(answer(batch), 503, "unavailable")["detail"]
    assert "Traceback" not in server.log()
