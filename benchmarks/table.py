"""What a part of the benchmarks is given, and what it reports. Each part is a module with `rows(options)`."""

import platform
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    photos: Path
    """`<person>/<photo>`: JPEG files of 250×250 pixels."""
    lfw: Path | None
    """LFW's `<person>/<photo>` folders, for what needs many real faces."""
    pairs: Path | None
    quick: bool
    """Small sizes and few rounds: shows that a part runs, and no more."""
    quantized: Path | None = None
    """The pack that `virtface models quantize` made of `sface`."""


@dataclass(frozen=True)
class Row:
    """Figures are text with their units."""

    work: str
    ours: str
    peer: str = ""
    ratio: str = ""

    def markdown(self) -> str:
        return f"| {self.work} | {self.ours} | {self.peer} | {self.ratio} |"


HEADER = "| Work | virtface | Peer | Ratio |\n|---|---|---|---|"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def speed_row(work: str, ours: float, peer_name: str, peer: float) -> Row:
    """From the seconds that each side takes for the same work."""
    return Row(work, milliseconds(ours), f"{peer_name}: {milliseconds(peer)}", f"{peer / ours:.2f}×")


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.{1 if seconds < 0.1 else 0}f} ms"


def cpu_name() -> str:
    with suppress(OSError, KeyError):
        lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
        facts = {key.strip(): value.strip() for key, _, value in lines}
        features = [name for name in ("avx2", "avx512f", "avx512_bf16", "amx_bf16") if name in facts["flags"].split()]
        return f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']}; {', '.join(features)})"
    return platform.processor() or platform.machine()
