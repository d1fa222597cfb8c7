"""`--workers`: several processes that act as one service."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.service.api.conftest import MODEL, gauge, refused, serving
from tests.service.api.wire import answer, connect, exchange, head
from tests.service.live import VIRTFACE, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="--workers needs Linux")]
ADA = "/v1/galleries/g/people/ada"
IDENTIFIED = 'virtface_decisions_total{kind="identify",outcome="match"}'


def workers(server):
    return server.processes()[1:]


def ask(connection, method, path, body=b""):
    connection.sendall(head(method, path, content_length=len(body)) + body)
    return answer(connection)


def owner(server, connection):
    """The worker that holds the other end."""
    assert ask(connection, "GET", "/healthz").status_code == 200
    client = connection.getsockname()
    (found,) = (worker for worker in workers(server) if any(c.raddr == client for c in worker.net_connections()))
    return found


def one_for_each_worker(server, stack):
    found = {}

    def reach_another():
        connection = stack.enter_context(connect(server))
        found.setdefault(owner(server, connection), connection)
        return len(found) == 2

    wait_until(reach_another, every=0.2)
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def metrics_folder(worker):
    (folder,) = {Path(mapped.path).parent for mapped in worker.memory_maps() if "virtface-metrics-" in mapped.path}
    return folder


def test_workers_act_as_one_service_outlive_a_crash_and_stop_together(tmp_path, database_url, ada):
    limits = ("--max-buffer-mib", 1, "--max-request-mib", 1, "--max-image-mib", 1, "--timeout", 120)
    flags = ("--workers", 2, *limits, *(["--database-url", database_url] if database_url else []))
    with serving(tmp_path, *flags) as server, ExitStack() as stack:
        pool = [stack.enter_context(connect(server)) for _ in range(40)]
        owners = [owner(server, connection) for connection in pool]
        assert all(owners.count(worker) >= 5 for worker in workers(server))
        (victim, one), (survivor, two) = dict(zip(owners, pool, strict=True)).items()

        ask(one, "PUT", "/v1/galleries/g")
        for here, there in ((one, two), (two, one)):
            assert ask(here, "POST", f"{ADA}/faces", ada).status_code == 201
            assert ask(there, "POST", "/v1/galleries/g/identify", ada).json()["faces"][0]["match"]
            assert ask(there, "DELETE", ADA).status_code == 204
            assert not ask(here, "POST", "/v1/galleries/g/identify", ada).json()["faces"][0]["match"]
        for connection in (one, two):
            text = ask(connection, "GET", "/metrics").text
            assert f"{IDENTIFIED} 2.0\n" in text
            assert 'virtface_stage_seconds_count{stage="detect"} 6.0\n' in text
            measured = re.findall(r'^process_resident_memory_bytes{worker="(\d+)"}', text, re.MULTILINE)
            assert set(map(int, measured)) == {victim.pid, survivor.pid}
            names = [family.name for family in text_string_to_metric_families(text)]
            assert len(names) == len(set(names))
            assert "virtface_model_info" in names

        assert ask(one, "POST", f"{ADA}/faces", ada).status_code == 201
        one.sendall(head("POST", "/v1/embeddings", content_length=900_000) + ada.ljust(800_000, b"\0"))
        wait_until(lambda: gauge(server, "virtface_buffered_bytes") == 800_000)

        victim.kill()
        wait_until(lambda: "virtface_buffered_bytes 0.0" in ask(two, "GET", "/metrics").text)
        assert exchange(server, head("GET", "/readyz")).status_code == 200
        reached = one_for_each_worker(server, stack)
        assert (survivor in reached, victim in reached) == (True, False)
        assert gauge(server, IDENTIFIED) == 2
        assert all(ask(connection, "GET", ADA).status_code == 200 for connection in reached.values())
        assert ask(two, "DELETE", ADA).status_code == 204

        folder = metrics_folder(survivor)
        for name, upload in enumerate(reached.values()):
            upload.sendall(head("POST", f"{ADA}{name}/faces", content_length=len(ada)) + ada[:1000])
        wait_until(lambda: gauge(server, "virtface_buffered_bytes") == 2000)
        server.process.terminate()
        wait_until(lambda: not any(c.status == psutil.CONN_LISTEN for w in reached for c in w.net_connections()))
        for upload in reached.values():
            upload.sendall(ada[1000:])
            assert answer(upload).status_code == 201
        assert server.process.wait(120) == 0
    assert all(map(has_ended, reached))
    assert not folder.exists()
    troubles = [event for event in server.events() if event["level"] != "info" and event["logger"] == "virtface.http"]
    assert [(event["event"], event["status"]) for event in troubles] == [("worker ended", -signal.SIGKILL)]
    assert "Traceback" not in server.log()


def test_one_key_is_made_and_no_worker_outlives_a_killed_parent(tmp_path):
    # 127.1 is loopback, but is written in a way that the service does not take for it.
    with serving(tmp_path, "--workers", 3, "--host", "127.1") as server:
        (key,) = re.findall(r"vf_\w+", server.output())
        for _ in range(3):
            assert exchange(server, head("GET", "/v1/galleries", x_api_key=key)).status_code == 200
            refused(exchange(server, head("GET", "/v1/galleries")), 401, "unauthorized")
        second = run_serve(tmp_path, "--port", server.url.rpartition(":")[2])
        assert (second.returncode, "Cannot listen" in second.stderr) == (2, True)
        orphans = workers(server)
        folder = metrics_folder(orphans[0])
        server.process.kill()
        wait_until(lambda: all(map(has_ended, orphans)))
    assert len(orphans) == 3
    assert [event["event"] for event in server.events()].count("key_created") == 1
    assert not folder.exists()


def run_serve(data_dir, *flags):
    command = [*VIRTFACE, "serve", "--workers", "2", "--data-dir", os.fspath(data_dir), *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_a_wrong_model_is_a_one_line_error(tmp_path):
    result = run_serve(tmp_path, "--port", "0", "--model", "absent")
    assert result.returncode == 2
    assert re.fullmatch(r"error: 'absent' is not a model pack.*\n", result.stderr)


def test_workers_that_cannot_start_end_the_service_before_a_key_is_made(tmp_path):
    result = run_serve(tmp_path, "--port", "0", "--host", "127.1", "--model", MODEL, "--device", "abacus")
    assert (result.returncode, result.stdout, "abacus" in result.stderr) == (2, "", True)
    assert "key_created" not in result.stderr
    assert "Traceback" not in result.stderr
