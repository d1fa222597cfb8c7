"""Prints the whole table, in Markdown."""

import argparse
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.table import HEADER, Options, cpu_name
from virtface_models.cpus import available_cpus

PARTS = ("engine", "over_http", "search", "service")
GALLERIES = ("filters", "million", "ten_million", "large_review", "labels")
CHECKS = ("cores", "lfw", "precision", "robustness", "training", *(f"galleries.{part}" for part in GALLERIES))
INSTRUCTION_LIMITS = ("ONEDNN_MAX_CPU_ISA", "OPENCV_CPU_DISABLE")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"Default: {' '.join(PARTS)}. On request: {' '.join(CHECKS)}."
    )
    parser.add_argument("--photos", type=Path, required=True, help="Folder of <person>/<photo>, 250 px JPEG files.")
    parser.add_argument("--lfw", type=Path, help="Folder of LFW's <person>/<photo>, for what needs many faces.")
    parser.add_argument("--pairs", type=Path, help="LFW's pairs.txt.")
    parser.add_argument("--quantized", type=Path, help="The pack that `virtface models quantize` made of sface.")
    parser.add_argument("--quick", action="store_true", help="Small sizes and few rounds; the figures mean little.")
    parser.add_argument("--rows-only", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    parts = arguments.parts or PARTS
    if unknown := set(parts) - {*PARTS, *CHECKS}:
        parser.error(f"no part is called {', '.join(sorted(unknown))}; choose from {', '.join(PARTS + CHECKS)}")
    paths = {name: getattr(arguments, name) for name in ("photos", "lfw", "pairs", "quantized")}
    for name, path in paths.items():
        if path and not path.exists():
            parser.error(f"--{name}: {path} does not exist")

    if arguments.rows_only:
        for row in import_module(f"benchmarks.{parts[0]}").rows(Options(**paths, quick=arguments.quick)):
            print(row.markdown(), flush=True)
        return
    held = "".join(f", {name}={os.environ[name]}" for name in INSTRUCTION_LIMITS if name in os.environ)
    print(f"{cpu_name()}, {available_cpus()} cores{held}{', quick run' * arguments.quick}\n\n{HEADER}", flush=True)
    flags = [f"--{name}={path}" for name, path in paths.items() if path] + ["--quick"] * arguments.quick
    # A process for each part, so that none inherits another's threads or memory.
    command = [sys.executable, "-m", "benchmarks", "--rows-only", *flags]
    if failed := [part for part in parts if subprocess.run([*command, part], check=False).returncode]:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
