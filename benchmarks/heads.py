"""Compares the heads at equal compute, and prints their tables in Markdown.

Each head gets one short run at each of three settings. Its best setting then runs with three other seeds, and the
two best heads get one long run each. Stop it at any time: run again, it keeps the runs that had ended.
"""

import argparse
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from benchmarks.table import cpu_name
from virtface_models import FaceEngine, VirtfaceError
from virtface_models.evaluation.scores import accepted_at, fold_accuracies
from virtface_models.faces import Floats
from virtface_models.labelled.bulk import each_result
from virtface_models.labelled.pairs import read_pairs
from virtface_models.packs.catalog import BUNDLED
from virtface_models.terminal import note, run_command
from virtface_training.data.sources import open_faces
from virtface_training.data.split import Split
from virtface_training.recipes.reader import load_recipe
from virtface_training.recipes.settings import Recipe
from virtface_training.run.starting_model import starting_model
from virtface_training.run.validation import FMR, class_angles, embed
from virtface_training.step.batches import Batches
from virtface_training.step.learner import Learner
from virtface_training.step.optimizers import rate_factor
from virtface_training.step.world import World

RECIPE = str(Path(__file__).with_suffix(".toml"))
OURS = "Virtual, at an angle"
HEADS = {
    "Softmax": [f"name=softmax scale={scale}" for scale in ("none", 12, 16)],
    "CosFace": [f"name=cosface scale={s} margin={m}" for s, m in ((16, 0.15), (24, 0.15), (24, 0.25))],
    "ArcFace": [f"name=arcface scale={s} margin={m}" for s, m in ((16, 0.2), (24, 0.2), (24, 0.3))],
    "Virtual, the paper's": [f"name=virtual scale={scale}" for scale in ("none", 12, 16)],
    OURS: [f"name=virtual scale={s} angle=45 margin={m}" for s, m in ((16, 0.15), (24, 0.15), (24, 0.25))],
}
SEEDS = (1, 2, 3)


class Result(NamedTuple):
    accepted: Floats
    lfw: Floats
    rank: Floats
    angles: Floats

    def figures(self) -> list[Floats]:
        return [100 * self.accepted, 100 * self.lfw, self.rank, np.median(self.angles)]


class PairCrops:
    """The faces of a pair list, found once for all runs."""

    def __init__(self, images: Path, pairs: Path, size: int) -> None:
        self._pairs = read_pairs(pairs, images).pairs
        engine, paths = FaceEngine(BUNDLED), sorted({path for pair in self._pairs for path in pair[:2]})
        found = each_result(lambda path: Image.fromarray(engine.face(path, face="center").crop), paths)
        crops = {path: crop for path, crop in found if not isinstance(crop, VirtfaceError)}
        self._paths = list(crops)
        self._crops = np.array([crop.resize((size, size), Image.Resampling.BILINEAR) for crop in crops.values()])

    def accuracy(self, network: Callable[[Tensor], Tensor]) -> float:
        vectors = dict(zip(self._paths, embed(network, self._crops).numpy(), strict=True))
        scores = [vectors[a] @ vectors[b] if a in vectors and b in vectors else np.nan for a, b, _ in self._pairs]
        return fold_accuracies(scores, [pair.same for pair in self._pairs]).mean()


class Runs:
    """Trains with the trainer's own steps, and keeps each run's figures instead of a pack."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._out, self._shared = arguments.out, arguments.set
        recipe = load_recipe(RECIPE, self._shared)
        size, cache = recipe.backbone.size, self._out / "cache"
        sources = [open_faces(path, size=size, cache_dir=cache, aligned=True) for path in arguments.data]
        self.split = Split(sources, recipe.data)
        self._lfw = arguments.lfw and PairCrops(arguments.lfw, arguments.pairs, size)

    def result(self, head: str, *changes: str) -> Result:
        recipe = load_recipe(RECIPE, [*self._shared, *(f"head.{key}" for key in head.split()), *changes])
        identity = recipe.model_dump_json(exclude={"run"}) + self.split.fingerprint
        file = self._out / f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}.npz"
        if not file.exists():
            np.savez(self._out / "unfinished.npz", **self._measure(self._train(recipe))._asdict())
            (self._out / "unfinished.npz").replace(file)
        result = Result(**np.load(file))
        note(f"{head} {' '.join(changes)}: {result.accepted:.1%} accepted")
        return result

    def _train(self, recipe: Recipe) -> Learner:
        world = World(torch.device("cpu"))
        learner = Learner(recipe, starting_model(recipe, None, None)[1].backbone, self.split.classes, world)
        batches = Batches(self.split, recipe.schedule, recipe.seed, world)
        for step, batch in enumerate(batches.starting_at(0)):
            learner.step(batch, step, rate_factor(step, batches.steps, recipe.schedule))
        return learner

    def _measure(self, learner: Learner) -> Result:
        network, split = learner.for_measuring(mirror=True), self.split
        embeddings = embed(network, split.read(split.held_out)).numpy()
        return Result(
            accepted=accepted_at(embeddings, split.held_out_labels, FMR),
            lfw=self._lfw.accuracy(network) if self._lfw else np.nan,
            rank=effective_rank(embeddings),
            angles=class_angles(learner, split, learner.classifier.vectors.detach()),
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.heads", description=__doc__)
    parser.add_argument("--data", type=Path, action="append", required=True, help="Aligned crops. Repeat to join sets.")
    parser.add_argument("--out", type=Path, required=True, help="The folder for the figures and for angles.png.")
    parser.add_argument("--lfw", type=Path, help="Folder of LFW's <person>/<photo>.")
    parser.add_argument("--pairs", type=Path, help="LFW's pairs.txt.")
    parser.add_argument("--long", type=int, default=16, metavar="EPOCHS", help="The length of the long runs.")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="Change the recipe of all.")
    arguments = parser.parse_args()
    if bool(arguments.lfw) != bool(arguments.pairs):
        parser.error("give --lfw and --pairs together")

    runs = Runs(arguments)
    print(cpu_name(), *runs.split.describe(), sep="\n")
    best = {head: max(tried, key=lambda setting: runs.result(setting).accepted) for head, tried in HEADS.items()}
    short = {head: [runs.result(setting, f"seed={seed}") for seed in SEEDS] for head, setting in best.items()}
    _print_table(short, best)
    _draw_angles(short, arguments.out / "angles.png")
    leaders = sorted(short, key=lambda head: sum(run.accepted for run in short[head]), reverse=True)[:2]
    _print_table({head: [runs.result(best[head], f"schedule.epochs={arguments.long}")] for head in leaders}, best)


def effective_rank(embeddings: Floats) -> float:
    """The exponential of the entropy of the variance's shares along the principal axes."""
    variances = np.linalg.svd(embeddings - embeddings.mean(axis=0), compute_uv=False) ** 2
    shares = variances[variances > 0] / variances.sum()
    return float(np.exp(-(shares * np.log(shares)).sum()))


def _print_table(results: dict[str, list[Result]], settings: dict[str, str]) -> None:
    print("\n| Head | Best setting | Accepted at 1e-3, % | LFW, % | Effective rank | Median angle, ° |")
    print("|---" * 6 + "|")
    for head, runs in results.items():
        columns = [_spread(column) for column in np.transpose([run.figures() for run in runs])]
        print(f"| {head} | {', '.join(settings[head].split()[1:]).replace('=', ' ')} | {' | '.join(columns)} |")


def _spread(values: Floats) -> str:
    if np.isnan(values).any():
        return ""
    return f"{values.mean():.1f}" + (f" ({values.min():.1f} to {values.max():.1f})" if len(values) > 1 else "")


def _draw_angles(results: dict[str, list[Result]], path: Path) -> None:
    figure = Figure(figsize=(7.2, 3.4), layout="constrained")
    axes = figure.subplots()
    edges = np.arange(0, 101, 2)
    for head, runs in results.items():
        angles = np.concatenate([run.angles for run in runs])
        shares = 100 * np.histogram(angles, edges)[0] / len(angles)
        axes.plot(edges[1:] - 1, shares, label=head, linewidth=2.4 if head == OURS else 1.3)
    axes.set(xlabel="Angle of a training face to its class vector, in degrees", ylabel="% of faces", xlim=(0, 100))
    axes.set_ylim(bottom=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    figure.savefig(path, dpi=120)


if __name__ == "__main__":
    run_command(main)
