"""Runs the manual.

A page's `sh` and `python` blocks run in order, in a fresh folder that holds `samples/`, against a fresh server that
takes the place of localhost:8000. A block fenced `text output` or `json output` is what the block before it prints,
with `…` for what is left out. A page's `diff` blocks are first applied to a copy of the source. A block that should not
run, such as an install or a long training, is fenced `bash` or `py`: it is only checked for syntax, and for commands
and flags that do not exist.
"""

import ast
import os
import re
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.commands import unknown_words
from tests.conftest import SHARED, require
from tests.service.live import live_server

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
ADDRESS = re.compile(r"(http://)?(localhost|127\.0\.0\.1):8000")
FEW_PEOPLE = [f"s{number}" for number in range(1, 11)]
"""With those that a page names. An example that reads all of `samples/` shows no more on forty."""
NEVER_RUN = re.compile(r"(^|[;&|]\s*)(make|docker|git|sudo|\S*pip|virtface serve)\s|https?://", re.MULTILINE)
PACKAGES = ("models", "service", "training")
NEXT_BLOCK = "--next block--"
RUNNERS = {
    "sh": (["bash", "-e", "-o", "pipefail", "-x", "-c"], 'curl() { command curl --fail -sS "$@"; }\n', "echo {!r}\n"),
    "python": ([sys.executable, "-c"], "", "print({!r})\n"),
}


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page, *languages):
    return [token for token in tokens(page) if token.type == "fence" and token.info.strip() in languages]


def anchors(page):
    """A page's headings as GitHub names them."""
    parts = tokens(page)
    titles = [parts[n + 1].content for n, token in enumerate(parts) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    return [token.attrGet("href") or token.attrGet("src") for token in inline if token.type in ("link_open", "image")]


def label(page):
    return page.relative_to(ROOT).as_posix()


def examples(page):
    """For each language, its blocks as `[code, the output that the page shows or None]`."""
    found, latest = {}, None
    for block in blocks(page, *RUNNERS, "bash", "py", "text output", "json output"):
        if block.info.endswith("output"):
            assert latest, f"{label(page)} shows the output of a block that does not run"
            latest[1], latest = block.content, None
        elif latest := [block.content, None] if block.info in RUNNERS else None:
            found.setdefault(block.info, []).append(latest)
    return found


def shows(shown, printed):
    """Spaces do not count, and a score may differ by what bfloat16 does to it."""
    shown, printed = ("".join(text.split()) for text in (shown, printed))
    parts = re.split(r"(0\.[1-9]\d*)", shown)
    pattern = r"(0\.\d+)".join(".*?".join(map(re.escape, part.split("…"))) for part in parts[::2])
    found = re.fullmatch(pattern, printed)
    return bool(found) and [*map(float, found.groups())] == pytest.approx([*map(float, parts[1::2])], abs=0.011)


def changed_source(page, copy):
    """The variables that make Python import the source as the page's `diff` blocks leave it."""
    diff = "".join(block.content for block in blocks(page, "diff"))
    if not diff:
        return {}
    for package in PACKAGES:
        shutil.copytree(ROOT / package, copy / package)
    for name, hunk in re.findall(r"^--- (\S+)\n((?:(?!--- ).*\n)+)", diff, re.MULTILINE):
        before, after = ("".join(line[1:] for line in hunk.splitlines(True) if line[0] != sign) for sign in "+-")
        text = (copy / name).read_text(encoding="utf-8") if before else ""
        assert text.count(before) == 1, f"{name} does not hold this once:\n{before}"
        (copy / name).write_text(text.replace(before, after), encoding="utf-8")
    return {"PYTHONPATH": os.pathsep.join(str(copy / package) for package in PACKAGES)}


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=label)
def test_the_examples_run(page, samples, tmp_path):
    require(all(map(shutil.which, ("bash", "curl"))), "needs bash and curl")
    text = "".join(block.content for block in blocks(page, *RUNNERS))
    assert not NEVER_RUN.search(ADDRESS.sub("", text)), "fence this block as `bash` or `py`, which are not run"
    require("jq " not in text or shutil.which("jq"), "needs jq")
    sface = {"VIRTFACE_WEIGHTS_DIR": str(SHARED / "weights")} if (SHARED / "weights").is_dir() else {}
    folder = tmp_path / "work"
    for person in {*FEW_PEOPLE, *re.findall(r"samples/(s\d+)", text)}:
        shutil.copytree(samples / person, folder / "samples" / person)
    environment = {
        **os.environ,
        **sface,
        **changed_source(page, tmp_path / "source"),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "VIRTFACE_DATA_DIR": str(tmp_path / "data"),
    }

    outputs = []
    with live_server(tmp_path / "data", env=sface) if ADDRESS.search(text) else nullcontext() as server:
        for language, steps in examples(page).items():
            # One script for each language, so that a block sees the variables of those before it.
            runner, prelude, say = RUNNERS[language]
            script = prelude + say.format(NEXT_BLOCK).join(code for code, _ in steps)
            script = ADDRESS.sub(server.url, script) if server else script
            done = subprocess.run(
                [*runner, script], cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
            )
            assert done.returncode == 0, f"{done.stdout[-2000:]}\n{done.stderr[-4000:]}"
            outputs += zip((shown for _, shown in steps), done.stdout.split(NEXT_BLOCK), strict=True)
    for shown, printed in outputs:
        if shown:
            require(sface, "the examples ran, but their output is that of sface, in ../shared/weights")
            assert shows(shown, printed), f"The manual shows\n{shown}\nbut the example prints\n{printed}"


@pytest.mark.parametrize(
    ("printed", "same"),
    [
        ('{"a":1,"match":true,"score":0.8391,"rate":0.001}', True),
        ('{"a":1,"match":false,"score":0.836,"rate":0.001}', False),
        ('{"a":1,"match":true,"score":0.81,"rate":0.001}', False),
        ('{"a":1,"match":true,"score":0.836,"rate":0.002}', False),
        ('{"a":1,"match":true,"score":0.836,"rate":0.001} more', False),
    ],
)
def test_output_is_compared_but_for_rounding_and_what_is_left_out(printed, same):
    assert shows('{… "match": true, "score": 0.836, "rate": 0.001}', printed) == same


def test_the_readme_shows_an_answer_of_the_server():
    assert any(ADDRESS.search(code) and shown for code, shown in examples(ROOT / "README.md")["sh"])


@pytest.mark.parametrize(("arguments", "said"), [([], "Wrote 398"), (["taken"], "Cannot write to taken")])
def test_writing_the_samples_ends_in_a_sentence(arguments, said, tmp_path):
    (tmp_path / "taken").touch()
    command = [sys.executable, "-m", "virtface_service.samples", *arguments]
    done = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert (said in done.stdout, "Traceback" in done.stdout, bool(done.returncode)) == (True, False, bool(arguments))


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_every_example_names_real_commands_and_flags(page):
    assert [word for block in blocks(page, "sh", "bash") for word in unknown_words(block.content)] == []
    for block in blocks(page, "python", "py"):
        ast.parse(block.content, label(page))


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_relative_links_resolve(page):
    broken = []
    for link in map(urlsplit, links(page)):
        if link.scheme:
            continue
        target = page.parent / unquote(link.path) if link.path else page
        if not target.exists() or (target.suffix == ".md" and unquote(link.fragment) not in {"", *anchors(target)}):
            broken.append(link.geturl())
    assert broken == []
