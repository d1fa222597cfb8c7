"""The rows of the scoreboard, for one pack and whichever sets are at hand."""

from collections.abc import Iterator, Mapping

import numpy as np

from benchmarks.scoreboard import sets
from benchmarks.scoreboard.measures import (
    Share,
    accepted,
    enrolment_errors,
    galleries,
    missed_at_equal_rate,
    stranger_counts,
)
from benchmarks.scoreboard.sets import Shots
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.person import expected_miss_rate

FMR = 1e-3
PAIRS = ("Pairs", f"Strangers who match, as a multiple of the {FMR} asked", "True pairs accepted by default", "No face")
GALLERIES = ("Gallery", "People", "Photos each", "Strangers admitted, asked for 1%", "People named", "Expected")
PEOPLE = ("Misses with three photos each, admitting 1%", "People", "By the nearest face", "By all faces")
ENROLMENTS = ("Enrolling one more photo", "Photos stored", "Own photos refused", "Strangers let in")
_SPLITS = 6
_DRAWS = {6: 40, 12: 20, 20: 20, 50: 12, 100: 8, 200: 6, 1000: 3}


def pair_rows(pack: Pack, found: Mapping[str, Shots]) -> Iterator[tuple[str, ...]]:
    def row(name: str, a: Shots, b: Shots | None = None, within: tuple[str, ...] = ()) -> tuple[str, ...]:
        strangers = Share.of(*stranger_counts(pack, a, b or a, FMR, within))
        return name, _times(strangers), _percent(accepted(pack, a, b or a)), _unseen(a)

    if lfw := found.get("lfw"):
        yield row("LFW, names K to Z", lfw.having(part="apart"))
    if london := found.get("london"):
        yield row("London, from the front", front := london.having(view="front"))
        for view, name in (("3quarter", "at three quarters"), ("profile", "in profile")):
            yield row(f"London's even numbers, both {name}", london.having(view=view, part="apart"))
            yield row(f"London, {name} against the front", london.having(view=view), front)
    if nuaa := found.get("nuaa"):
        yield row("NUAA's webcam", nuaa)
    if rmfd := found.get("rmfd"):
        yield row("RMFD without masks", bare := rmfd.having(mask="off"))
        yield row("RMFD, both with masks", masked := rmfd.having(mask="on"))
        yield row("RMFD, with a mask against without", masked, bare)
    if fairface := found.get("fairface"):
        adults = fairface.having(part="apart", age=sets.ADULTS)
        grouped = adults.only(adults.trait("group") != "")
        yield row("FairFace's adults, mixed", adults)
        yield row("FairFace's adults of one sex", adults, within=("sex",))
        yield row("FairFace's adults of one group and sex", grouped, within=("group", "sex"))
        for age in sets.CHILDREN:
            share = _cross_validated(pack, fairface, found["synthetic"], age)
            yield f"FairFace, aged {age}, cross-validated", _times(share), "", _unseen(fairface.having(age=age))
        # A third of one group gives too few pairs to count, so these take the faces that were fitted on too.
        adults = fairface.having(age=sets.ADULTS)
        for group in sorted(set(adults.trait("group")) - {""}):
            yield row(f"All of FairFace: {group}, of one sex", adults.having(group=group), within=("sex",))
        for trait, value in (("sex", "female"), ("sex", "male"), ("age", "10-19"), ("age", "70+")):
            yield row(f"All of FairFace: {value}", (adults if trait == "sex" else fairface).having(**{trait: value}))


def gallery_rows(pack: Pack, found: Mapping[str, Shots]) -> Iterator[tuple[str, ...]]:
    kinds = (
        (
            "LFW, names K to Z",
            "lfw",
            {"part": "apart"},
            [(6, 1), (20, 1), (50, 1), (200, 1), (1000, 1), (200, 3), (50, 5)],
        ),
        ("London, from the front", "london", {"view": "front"}, [(6, 1), (20, 1), (50, 1)]),
        ("London, any view", "london", {}, [(20, 1), (50, 1), (50, 3)]),
        ("NUAA's webcam", "nuaa", {}, [(6, 1), (12, 1), (6, 3)]),
        ("RMFD without masks", "rmfd", {"mask": "off"}, [(6, 1), (20, 1), (50, 1), (200, 1)]),
        ("RMFD with masks", "rmfd", {"mask": "on"}, [(20, 1), (50, 1), (100, 1)]),
        ("FairFace's held-apart third", "fairface", {"part": "apart"}, [(20, 1), (50, 1), (200, 1)]),
    )
    for name, key, traits, sizes in kinds:
        for size, photos in sizes if key in found else ():
            shots = found[key].having(**traits) if traits else found[key]
            admitted, named, threshold = galleries(pack, shots, size, _DRAWS[size], photos)
            expected = f"{1 - expected_miss_rate(pack.calibration, threshold, photos):.1%}"
            yield (
                name,
                f"{size:,}",
                str(photos),
                _percent(admitted, 2),
                _percent(named if named.high else None),
                expected,
            )


def person_rows(pack: Pack, found: Mapping[str, Shots]) -> Iterator[tuple[str, ...]]:
    for name, key, size, draws in (("LFW", "lfw", 300, 6), ("CelebA", "celeba", 200, 8)):
        if key in found:
            yield name, str(size), *(f"{share:.2%}" for share in missed_at_equal_rate(pack, found[key], size, 3, draws))


def enrolment_rows(pack: Pack, found: Mapping[str, Shots]) -> Iterator[tuple[str, ...]]:
    for name, key in (("LFW, names K to Z", "lfw"), ("London", "london"), ("NUAA's webcam", "nuaa"), ("RMFD", "rmfd")):
        for photos in (1, 3) if key in found else ():
            shots = found[key].having(part="apart") if key == "lfw" else found[key]
            yield name, str(photos), *map(_percent, enrolment_errors(pack, shots, photos))


def _cross_validated(pack: Pack, fairface: Shots, synthetic: Shots, age: str) -> Share:
    """The regions are fitted anew without each third of the faces, and measured on that third."""
    rows = np.flatnonzero(fairface.trait("age") == age)
    counts = np.zeros((2, len(rows), len(rows)))
    for seed, third in np.ndindex(_SPLITS, 3):
        apart = np.random.default_rng(seed).permutation(len(fairface)) % 3 == third
        regions = sets.regions_of(fairface.only(~apart), synthetic)
        refitted, held = Pack(pack.manifest.model_copy(update={"regions": regions}), pack.weights), apart[rows]
        tested = fairface.only(rows[held])
        counts[np.ix_([0, 1], held, held)] += stranger_counts(refitted, tested, tested, FMR)
    return Share.of(*counts)


def _times(share: Share) -> str:
    return f"{share.value / FMR:.1f} ({share.low / FMR:.1f} to {share.high / FMR:.1f})"


def _percent(share: Share | None, digits: int = 1) -> str:
    return f"{share.value:.{digits}%} ({100 * share.low:.1f} to {100 * share.high:.1f})" if share else ""


def _unseen(shots: Shots) -> str:
    """Not found, or taken for no human face."""
    return f"{np.mean([face is None or face.defects.doubtful for face in shots.faces]):.1%}"
