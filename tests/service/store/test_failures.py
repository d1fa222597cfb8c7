"""Real servers that are killed, hung up on, replicated, cut off from their database and run out of disk.

VIRTFACE_TEST_KILLS=50 gives the long form of the first test, and VIRTFACE_TEST_WORKERS=2 runs it with several workers.
"""

import itertools
import os
import random
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from shlex import join, quote
from threading import Event

import httpx
import pytest

from tests.service.live import VIRTFACE, WORKERS, live_server, wait_until
from tests.service.stored import check_consistent, everyone, picture
from virtface_service.backup.archive import Archive

pytestmark = pytest.mark.slow

STAFF = "/v1/galleries/staff"
AS_IT_IS = {"aligned": "true", "force": "true"}


@contextmanager
def serving(data_dir, pack, database_url=None, **options):
    flags = ["--model", pack.weights.parent, *(["--database-url", database_url] if database_url else [])]
    with (
        live_server(data_dir, *flags, **options) as server,
        httpx.Client(base_url=server.url, timeout=120) as server.http,
    ):
        yield server


def enrol(server, seed):
    """Person `seed` gets two faces, so that half an enrolment would show."""
    files = [("image", picture(2 * seed)), ("image", picture(2 * seed + 1))]
    return server.http.post(f"{STAFF}/people/{seed}/faces", params=AS_IT_IS, files=files)


def enrol_and_hang_up(server, seed, chance):
    """Sends all of the request or a part, and is gone a moment later."""
    files = [("image", picture(2 * seed)), ("image", picture(2 * seed + 1))]
    request = server.http.build_request("POST", f"{STAFF}/people/{seed}/faces", params=AS_IT_IS, files=files)
    head = [b"POST %s HTTP/1.1" % request.url.raw_path, *map(b": ".join, request.headers.raw)]
    data = b"\r\n".join([*head, b"", request.read()])
    with socket.create_connection((request.url.host, request.url.port)) as connection:
        connection.sendall(data if chance.random() < 0.75 else data[: chance.randrange(len(data))])
        time.sleep(chance.choice([0, 0.01, 0.1]) * chance.random())


def recognises(server, seed):
    answer = server.http.post(
        f"{STAFF}/identify", params={"aligned": "true", "threshold": 0.99}, content=picture(2 * seed)
    )
    match = answer.raise_for_status().json()["faces"][0]["match"]
    assert match is None or match["person"] == str(seed)
    return match is not None


def unavailable(answer):
    return (answer.status_code, answer.json().get("code"), "retry-after" in answer.headers) == (
        503,
        "unavailable",
        True,
    )


def test_sigkill_loses_no_acknowledged_write_and_brings_no_deleted_face_back(deployment, database_url, old_pack):
    deployment.galleries.put("staff", {})
    seeds, chance = itertools.count(), random.Random(0)
    present, deleted, answers = {}, set(), []

    def write_until_killed(server):
        with suppress(httpx.TransportError, ConnectionError):
            for seed in seeds:
                if (luck := random.Random(seed)).random() < 0.4:
                    enrol_and_hang_up(server, seed, luck)
                    if seed % 2:  # Whether it was stored or is still queued, it must not outlive this.
                        assert server.http.delete(f"{STAFF}/people/{seed}").status_code in (204, 404)
                        deleted.add(seed)
                    continue
                present[seed] = [face["id"] for face in enrol(server, seed).raise_for_status().json()["faces"]]
                if seed % 2:
                    del present[seed]  # Either outcome is right until the answer comes.
                    server.http.delete(f"{STAFF}/people/{seed}").raise_for_status()
                    deleted.add(seed)
                answers.append(seed)

    def check(server):
        stored = {int(person.person): [face.id for face in person.faces] for person in everyone(deployment, "staff")}
        assert present.items() <= stored.items()
        assert not deleted & stored.keys()
        assert all(len(faces) == 2 for faces in stored.values())
        check_consistent(deployment)  # This process's index has followed the log through every kill.
        newest = max(answers, default=0)
        for seed in range(max(newest - 20, 0), newest + 5):
            assert recognises(server, seed) == (seed in stored)

    kills, env = int(os.environ.get("VIRTFACE_TEST_KILLS", 2)), {"VIRTFACE_WORKERS": WORKERS}
    for round_ in range(kills + 1):
        with serving(deployment.folder.path, old_pack, database_url, env=env) as server, ThreadPoolExecutor(4) as pool:
            check(server)
            if round_ < kills:
                enough = len(answers) + chance.randint(6, 16)
                writers = [pool.submit(write_until_killed, server) for _ in range(4)]
                try:
                    wait_until(lambda n=enough, w=writers: len(answers) >= n or any(f.done() for f in w), every=0.013)
                finally:
                    for process in reversed(server.processes()):
                        process.kill()
                for writer in writers:
                    writer.result()
    print(f"{kills} kills; {len(present)} enrolments and {len(deleted)} deletions acknowledged and kept")
    assert present
    assert deleted


def test_each_replica_sees_every_acknowledged_write_also_across_a_database_crash(
    deploy, postgres, old_pack, new_pack, tmp_path
):
    url, seeds, rounds, stop = postgres.new_database(), itertools.count(), [], Event()

    def patiently(request):
        """Repeats a request for as long as it is told to come back later."""
        return wait_until(lambda: (answer := request()).status_code != 503 and answer)

    def sees(server, seed):
        def ask():
            try:
                return [recognises(server, seed)]
            except httpx.HTTPStatusError as error:
                assert unavailable(error.response)  # noqa: PT017

        return wait_until(ask)[0]

    def write_here_and_read_there(here, there):
        while not stop.is_set():
            seed = next(seeds)
            assert patiently(lambda seed=seed: enrol(here, seed)).status_code == 201
            assert sees(there, seed)
            if seed % 3 == 0:
                # 404 is right when the crash swallowed the answer to a deletion that went through.
                assert patiently(lambda seed=seed: there.http.delete(f"{STAFF}/people/{seed}")).status_code in (
                    204,
                    404,
                )
                assert not sees(here, seed)
            rounds.append(seed)

    # The second replica has neither the first one's data folder nor its model.
    with serving(tmp_path / "one", old_pack, url) as one, serving(tmp_path / "two", new_pack, url) as two:
        one.http.put(STAFF).raise_for_status()
        with ThreadPoolExecutor(6) as pool:
            clients = [pool.submit(write_here_and_read_there, *pair) for pair in [(one, two), (two, one)] * 3]
            try:
                wait_until(lambda: len(rounds) >= 30 or any(client.done() for client in clients))
                postgres.stop()
                try:
                    assert unavailable(two.http.get(STAFF))
                    wait_until(lambda: one.http.get("/readyz").status_code == 503)
                    assert one.http.get("/healthz").status_code == 200
                finally:
                    postgres.start()
                enough = len(rounds) + 30
                wait_until(lambda: len(rounds) >= enough or any(client.done() for client in clients))
            finally:
                stop.set()
            for client in clients:
                client.result()
        for server in (one, two):
            assert [seed for seed in sorted(rounds) if recognises(server, seed)] == [s for s in sorted(rounds) if s % 3]
            wait_until(lambda server=server: server.http.get("/readyz").status_code == 200)
    check_consistent(deploy(database_url=url))


def test_a_frozen_postgresql_gives_503_in_time_and_all_recovers(postgres, old_pack, tmp_path):
    with serving(tmp_path, old_pack, postgres.new_database(), env={"VIRTFACE_TIMEOUT": 2}) as server:
        server.http.headers["Connection"] = "close"  # The server drops an idle one after its timeout.
        wait_until(lambda: server.http.put(STAFF).is_success and enrol(server, 0).is_success)
        server.http.timeout = 20  # The database's silence has no end, so any answer shows that it was given up on.
        identify = partial(server.http.post, f"{STAFF}/identify", params={"aligned": "true"}, content=picture(0))
        requests = [partial(server.http.get, STAFF), identify, partial(enrol, server, 1)] * 2
        with postgres.frozen(), ThreadPoolExecutor(len(requests)) as pool:
            answers = list(pool.map(lambda request: request(), requests))
            assert {(answer.status_code, "retry-after" in answer.headers) for answer in answers} == {(503, True)}
            assert any(map(unavailable, answers))  # Those that queued behind the others are told `overloaded`.
            assert (server.http.get("/readyz").status_code, server.http.get("/healthz").status_code) == (503, 200)

        wait_until(lambda: server.http.get("/readyz").status_code == 200)
        wait_until(lambda: enrol(server, 2).is_success)
        assert [recognises(server, seed) for seed in range(3)] == [True, False, True]


def test_on_a_full_disk_the_service_starts_matches_is_backed_up_and_recovers(deploy, old_pack, tmp_path):
    """The data folder is a 4 MB file system in a mount namespace of its own, which is full before anything starts."""
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = f"mount -t tmpfs -o size=4m disk {quote(str(disk))}"
    if subprocess.run(["env", "unshare", "-rm", "sh", "-c", mount], capture_output=True).returncode:
        pytest.skip("needs unshare and permission to mount a tmpfs")
    stopped = deploy()
    stopped.galleries.put("staff", {})
    stopped.enroll("staff", "0", [picture(0), picture(1)], aligned=True, force=True)
    stopped.close()
    back_up = join([*VIRTFACE, "backup", str(tmp_path / "faces.zip"), "--data-dir", str(disk)])
    fill = f"cd {quote(str(tmp_path))} && cp -r data/. disk && ! cat /dev/zero >disk/filler"
    launcher = ["unshare", "-rm", "sh", "-c", f'{mount} && ({fill}) && {back_up} && exec "$@"', "sh"]

    with serving(disk, old_pack, launcher=launcher) as server:
        with Archive(tmp_path / "faces.zip") as archive:
            assert archive.contents.summary()["faces"] == 2
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(partial(recognises, server), [0] * 12))
        for answer in (enrol(server, 1), server.http.delete(f"{STAFF}/people/0")):
            assert unavailable(answer)
            assert "disk is full" in answer.json()["detail"]
        filler = Path(f"/proc/{server.process.pid}/root{disk}/filler")
        filler.unlink()
        enrol(server, 1).raise_for_status()

        with pytest.raises(OSError, match="No space"):  # Now it fills while the service runs.
            filler.write_bytes(bytes(4 << 20))
        refused = next(seed for seed in range(2, 200) if enrol(server, seed).status_code != 201)
        assert unavailable(answer := enrol(server, refused))
        assert "disk is full" in answer.json()["detail"]
        assert (recognises(server, 0), recognises(server, refused)) == (True, False)
        assert server.http.get(STAFF).json()["faces"] == 2 * refused

        filler.unlink()
        assert enrol(server, refused).status_code == 201
        assert recognises(server, refused)
        assert "disk is full" in server.log()
