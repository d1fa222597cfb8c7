"""Prints the error rates on poor photos: a column of the summary for each pack, then each pack's details."""

import argparse
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from platformdirs import user_cache_path

from benchmarks.error_rates import pairs, traits
from benchmarks.error_rates.crowds import CLEAN, crowds
from benchmarks.error_rates.damage import FITTED, LEFT_OUT
from benchmarks.error_rates.face_sets import Faces, FaceSets
from benchmarks.table import cpu_name, markdown_table
from virtface_models import FaceEngine
from virtface_models.detectors.detector import Sighting
from virtface_models.packs.catalog import BUNDLED, DEFAULT
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.align import TEMPLATE
from virtface_models.pipeline.assess import assess


class Results:
    def __init__(self, pack: Pack, sets: FaceSets, dogs: Path | None, rmfd: Path | None) -> None:
        self.pack, self._sets = pack, sets
        self._poor = {name: sets.damaged(name, damage) for name, damage in (FITTED | LEFT_OUT).items()}
        self._kinds = {name: pairs.of_kind(pack, sets, poor) for name, poor in self._poor.items()}
        self._non_faces = {"noise sent as aligned": sets.noise(), "uncropped photos sent as aligned": sets.uncropped()}
        if dogs:
            self._non_faces["dogs that pass the detector"] = sets.in_folder(dogs)
        self._crowds = crowds(pack, sets, rmfd)

    def summary(self) -> Iterator[tuple[str, str, str]]:
        """The measure, its goal, and its result."""
        fitted = [self._kinds[name] for name in FITTED]
        worst = _worst(kind.strangers for kind in fitted)
        yield f"Strangers who match, both photos poor: the worst of {len(fitted)} kinds", "0.1%", worst
        for name in LEFT_OUT:
            yield f"The same, left out of the fit: {name.lower()}", "", _change(self._kinds[name].strangers)
        mixed = pairs.across_kinds(self.pack, self._sets, [self._poor[name] for name in FITTED])
        yield "Two different kinds: the worst", "", _worst(mixed)
        yield "One poor, one clean: the worst", "", _worst(kind.strangers_against_clean for kind in fitted)
        yield "One poor, one clean: true matches kept, the worst", "95%", f"{min(kind.kept for kind in fitted):.1%}"
        strangers, true = pairs.of_clean(self.pack, self._sets)
        yield "Both clean: strangers who match", "", _change(strangers)
        yield "Both clean: true matches", "0.3 points lost", _change(true, 2)
        for kind in dict.fromkeys(crowd.kind for crowd in self._crowds):
            worst = _worst(crowd.admitted for crowd in self._crowds if crowd.kind == kind)
            yield f"Strangers admitted by galleries, the worst size: {_lower(kind)}", "2.5%", worst
        named = max((crowd.named for crowd in self._crowds if crowd.kind == CLEAN), key=lambda pair: pair[0] - pair[1])
        yield "People named by clean galleries, the largest loss", "1 point", _change(named, 1)
        for name, faces in self._non_faces.items():
            goal = "1%" if "aligned" in name else "5%"
            yield f"Matches among {len(faces.rows)} pictures of {name}", goal, _change(pairs.among(self.pack, faces))
        yield from _flags(self._sets.clean)

    def details(self) -> Iterator[str]:
        header = "Both photos", "Found", "Flagged", "Strangers who match", "True matches", "True, against a clean photo"
        rows = (
            (
                f"{name} (left out)" if name in LEFT_OUT else name,
                f"{kind.found:.0%}",
                f"{kind.flagged:.0%}",
                _change(kind.strangers),
                _change(kind.true, 0),
                _change(kind.true_against_clean, 0),
            )
            for name, kind in self._kinds.items()
        )
        yield markdown_table(header, rows)
        yield markdown_table(
            ("Gallery and probes", "People", "Strangers admitted", "People named"),
            ((each.kind, f"{each.people:,}", _change(each.admitted), _change(each.named, 1)) for each in self._crowds),
        )


def _flags(clean: Faces) -> Iterator[tuple[str, str, str]]:
    """Views are sorted by the eyes' spacing over the height from eyes to mouth, which is about 1 from the front."""
    codes = [{flag.code for flag in quality.flags} for quality in clean.qualities]
    left_eye, right_eye, _, left_mouth, right_mouth = clean.landmarks.T
    spacing = 2 * abs((right_eye - left_eye) / (left_mouth + right_mouth - left_eye - right_eye))
    frontal, side = np.flatnonzero(spacing > 0.9), np.flatnonzero(spacing < 0.7)
    yield f"{len(side)} side views: flagged `turned`", "90%", f"{np.mean(['turned' in codes[n] for n in side]):.0%}"
    yield f"{len(frontal):,} clean frontal photos: any flag", "5%", f"{np.mean([bool(codes[n]) for n in frontal]):.1%}"


def assessment_seconds(rounds: int = 500) -> float:
    crop = Image.fromarray(np.random.default_rng(0).integers(0, 256, (112, 112, 3), np.uint8))
    face, started = Sighting(0j, 112, 112, TEMPLATE, 1), time.process_time()
    for _ in range(rounds):
        assess(crop, face)
    return (time.process_time() - started) / rounds


def _change(rates: np.ndarray, decimals: int | None = None) -> str:
    """Without `decimals`, to two digits."""
    digits = {"precision": 2, "fractional": False, "trim": "-"}
    return " → ".join(
        f"{np.format_float_positional(100 * rate, **digits)}%" if decimals is None else f"{rate:.{decimals}%}"
        for rate in rates
    )


def _worst(rates: Iterable[np.ndarray]) -> str:
    return _change(np.max(list(rates), axis=0))


def _lower(name: str) -> str:
    return name if name[1].isupper() else name.lower()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.error_rates", description=__doc__)
    parser.add_argument("--lfw", type=Path, required=True, help="Folder of LFW's <person>/<photo>.")
    parser.add_argument("--dogs", type=Path, help="Folder of photos of dogs that nothing was fitted on.")
    parser.add_argument("--rmfd", type=Path, help="Folder of RMFD's <person>/<photo>.")
    parser.add_argument("--traits", type=Path, help="CSV rows such as `Kofi_Annan_0001,Beard`, for flags by trait.")
    parser.add_argument("--model", action="append", help="A pack; repeatable. Default: sface and the bundled one.")
    parser.add_argument("--names", default="K-Z", help="The initials to test on. A-J are those of the fit.")
    parser.add_argument("--people", type=int, default=70, help="How many people's photos are damaged, three each.")
    parser.add_argument("--cache", type=Path, default=user_cache_path("virtface") / "error-rates")
    arguments = parser.parse_args()
    results = []
    for model in arguments.model or [DEFAULT, BUNDLED]:
        engine = FaceEngine(model, threads=1)
        sets = FaceSets(engine, arguments.lfw, arguments.names, arguments.people, arguments.cache)
        results.append(Results(engine.pack, sets, arguments.dogs, arguments.rmfd))
    rows = zip(*(each.summary() for each in results), strict=True)
    header = "Before → after", "Goal", *(f"`{each.pack.name}`" for each in results)
    print(markdown_table(header, ((*row[0][:2], *(result for _, _, result in row)) for row in rows)))
    for each in results:
        print(f"\n### With `{each.pack.name}`", *each.details(), sep="\n\n")
    if arguments.traits:
        print("\n### By trait", markdown_table(traits.HEADER, traits.by_trait(sets, arguments.traits)), sep="\n\n")
    print(f"\nThe whole assessment takes {assessment_seconds() * 1000:.2f} ms a face on {cpu_name()}.")


if __name__ == "__main__":
    main()
