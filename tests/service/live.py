"""The real `virtface serve`, as a process of its own on a free loopback port."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

VIRTFACE = [sys.executable, "-c", "from virtface_service.cli import main; main()"]
WORKERS = int(os.environ.get("VIRTFACE_TEST_WORKERS", "1"))
"""For the kill and overload tests."""


@dataclass
class Server:
    process: subprocess.Popen
    folder: Path
    url: str = ""

    def log(self):
        """Standard error so far: the JSON log."""
        return (self.folder / "stderr").read_text()

    def output(self):
        """Standard output so far: the address, and a first key if one was made."""
        return (self.folder / "stdout").read_text()

    def events(self):
        """The log's whole lines, parsed."""
        return [json.loads(line) for line in self.log().split("\n")[:-1] if line.startswith("{")]

    def processes(self):
        """The one that was started, then any workers."""
        first = psutil.Process(self.process.pid)
        return [first, *(child for child in first.children() if "--multiprocessing-fork" in child.cmdline())]

    def memory_mib(self, kind="VmRSS"):
        """Resident memory now, or with `VmHWM` at its peak. Linux only."""
        statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in self.processes())
        return sum(int(re.search(rf"{kind}:\s*(\d+)", status)[1]) for status in statuses) / 1024


def wait_until(condition, *, seconds=120, every=0.05):
    """Poll until `condition()` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up after {seconds} s"
        time.sleep(every)
    return result


@contextmanager
def live_server(data_dir, *flags, env=None, launcher=()):
    """Yields once /readyz says yes, and stops the server afterwards. `launcher` is a command to run it under."""
    command = [*launcher, *VIRTFACE, "serve", "--port", "0", "--data-dir", data_dir, *flags]
    environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
            process = subprocess.Popen([str(word) for word in command], stdout=stdout, stderr=stderr, env=environment)
        server = Server(process, folder)
        try:
            server.url = wait_until(lambda: _address(server))
            with httpx.Client(base_url=server.url, timeout=60, trust_env=False) as http:
                wait_until(lambda: http.get("/readyz").status_code == 200)
            yield server
        finally:
            _stop(process)
            # Read after the folder is gone, by tests of how the server stopped.
            log, output = server.log(), server.output()
            server.log, server.output = (lambda: log), (lambda: output)


def _address(server):
    assert server.process.poll() is None, f"the server exited with {server.process.returncode}:\n{server.log()}"
    return next((event["url"] for event in server.events() if event["event"] == "listening"), None)


def _stop(process):
    process.terminate()
    try:
        process.wait(60)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
        raise
