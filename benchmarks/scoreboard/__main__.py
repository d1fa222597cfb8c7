"""Prints both errors on each set of real photos that is given, for pairs, galleries and enrolments."""

import argparse
import time
from pathlib import Path

import numpy as np

from benchmarks.scoreboard import board, sets
from benchmarks.table import cpu_name, markdown_table
from virtface_models import FaceEngine
from virtface_models.packs.catalog import pack_names
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.decide import decide
from virtface_models.pipeline.pair_rule import judge


def rule_seconds(pack: Pack, shots: sets.Shots) -> float:
    pairs = [(shots.template(a), shots.template(b)) for a, b in np.random.default_rng(0).choice(len(shots), (2000, 2))]
    decision, started = decide(pack), time.process_time()
    for a, b in pairs:
        judge(pack, decision, a.defects, b.defects, (a.vector, b.vector))
    return (time.process_time() - started) / len(pairs)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scoreboard", description=__doc__)
    parser.add_argument("--lfw", type=Path, help="Folder of LFW's <person>/<photo>.")
    parser.add_argument("--london", type=Path, help="Folder of the London set's <person>/<expression>_<view>.")
    parser.add_argument("--strangers", type=Path, help="Folder with fairface/, fairface.csv and synthetic/.")
    parser.add_argument("--nuaa", type=Path, help="Folder that holds NUAA's ClientRaw.")
    parser.add_argument("--rmfd", type=Path, help="Folder of RMFD's <person>/<photo>.")
    parser.add_argument(
        "--celeba", type=Path, help="Folder of CelebA's aligned <person>/<crop>. The bundled packs saw them."
    )
    parser.add_argument("--model", action="append", help="A pack; repeatable. Default: all named ones.")
    parser.add_argument("--cache", type=Path, default=sets.CACHE)
    arguments = parser.parse_args()
    folders = vars(arguments) | {"fairface": arguments.strangers, "synthetic": arguments.strangers}
    given = [
        read
        for read in (sets.lfw, sets.london, sets.fairface, sets.synthetic, sets.nuaa, sets.rmfd, sets.celeba)
        if folders[read.__name__]
    ]
    if not given:
        parser.error("Give at least one set.")
    for model in arguments.model or pack_names():
        engine = FaceEngine(model, threads=1)
        found = {read.__name__: sets.shoot(engine, read(folders[read.__name__]), arguments.cache) for read in given}
        if "rmfd" in found:
            found["rmfd"] = sets.filed_once(found["rmfd"])
        print(f"### With `{engine.pack.name}`", end="\n\n")
        for head, rows in (
            (board.PAIRS, board.pair_rows),
            (board.GALLERIES, board.gallery_rows),
            (board.PEOPLE, board.person_rows),
            (board.ENROLMENTS, board.enrolment_rows),
        ):
            print(markdown_table(head, rows(engine.pack, found)), end="\n\n", flush=True)
    print(f"The rule takes {1000 * rule_seconds(engine.pack, found.popitem()[1]):.3f} ms a pair on {cpu_name()}.")


if __name__ == "__main__":
    main()
