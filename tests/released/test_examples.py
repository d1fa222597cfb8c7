"""The examples of each release's manual still run. In this process where they can, since a new one takes seconds."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.conftest import require
from tests.released.conftest import RELEASES
from tests.released.offer import virtface
from tests.service.live import live_server

PAGES = [page for release in RELEASES for page in sorted(release.glob("examples/*.md"))]
ADDRESS = re.compile(r"(http://)?localhost:8000")
NEEDS_NO_SHELL = re.compile(r"virtface [^|&;<>$*`]*")


def run_line(line):
    if NEEDS_NO_SHELL.fullmatch(line):
        status, _, notes = virtface(*shlex.split(line, comments=True)[1:])
    else:
        script = f'curl() {{ command curl --fail -sS "$@"; }}\n{line}'
        done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], input="", capture_output=True, text=True)
        status, notes = done.returncode, done.stderr
    assert status == 0, f"{line}\n{notes}"


def test_the_latest_release_left_its_examples():
    assert RELEASES[-1] / "examples/README.md" in PAGES


@pytest.mark.parametrize("line", ["virtface --nonsense", "false | true"])
def test_a_line_that_fails_is_noticed(line):
    with pytest.raises(AssertionError):
        run_line(line)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parents[1].name}/{page.name}")
def test_the_examples_of_a_release_still_run(page, samples, tmp_path, monkeypatch):
    require(all(map(shutil.which, ("bash", "curl", "jq"))), "needs bash, curl and jq")
    text, variables = page.read_text("utf-8"), {}
    for person in {*(f"s{number}" for number in range(1, 11)), *re.findall(r"samples/(s\d+)", text)}:
        shutil.copytree(samples / person, tmp_path / "samples" / person)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("VIRTFACE_DATA_DIR", str(tmp_path / "data"))
    with live_server(tmp_path / "data") if ADDRESS.search(text) else nullcontext() as server:
        for block in MarkdownIt().parse(ADDRESS.sub(server.url, text) if server else text):
            if block.info == "python":
                exec(compile(block.content, page.name, "exec"), variables)
            else:
                for line in block.content.replace("\\\n", "").splitlines():
                    run_line(line)
