"""Errors for each visit, against galleries of six, and the liveness check on all of NUAA."""

import argparse
import random
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from benchmarks.video.recordings import Recording, as_burst, as_watched, london, nuaa, seen
from virtface_models import FaceEngine
from virtface_models.faces import Template
from virtface_models.tracking.burst import MOST_FRAMES
from virtface_models.tracking.track import merit
from virtface_service.answers import IdentifiedFace
from virtface_service.deployment import Deployment

_STRANGERS = 100
"""The most strangers' visits that one gallery is tried with."""
_POOR = {"even": (1, 1), "uneven": (0, 2)}
_WAYS = ("A random frame", "The best frame", "Burst", "Watch")


class Site:
    def __init__(self, deployment: Deployment, photos: dict[str, Path], groups: list[list[str]]) -> None:
        self.deployment, self.engine, self.galleries = deployment, deployment.engine, {}
        for group in groups:
            self.galleries[name := "-".join(group)] = group
            deployment.galleries.put(name, {})
            for person in group:
                deployment.enroller.enroll(name, person, [photos[person].read_bytes()])

    def identify(self, gallery: str, probe: Template) -> IdentifiedFace:
        return self.deployment.matcher.identify(gallery, probe, top_k=1).faces[0]

    def names(self, gallery: str, visit: Recording, chance: random.Random) -> Iterator[tuple[str, set[str]]]:
        faces, identify = [face for faces in visit.frames for face in faces], partial(self.identify, gallery)
        best = sorted(faces, key=lambda face: merit(face.quality, face.defects))[-1:]
        probes = [map(Template.of, chance.choice(visit.frames)), map(Template.of, best)]
        probes += [as_burst(self.engine, visit)] if len(visit.frames) <= MOST_FRAMES else []
        for way, each in zip(_WAYS, probes, strict=False):
            yield way, {face.match.person for face in map(identify, each) if face.match}
        yield (
            "Watch",
            {event["match"]["person"] for event in as_watched(self.engine, visit, identify) if event["match"]},
        )

    def report(self, title: str, visits: list[Recording], enrolled_from: set[str] = frozenset()) -> None:
        """Nobody is looked for in the session that they were enrolled from."""
        chance, admitted, named = random.Random(0), defaultdict(list), defaultdict(list)
        for gallery, group in self.galleries.items():
            strangers = [visit for visit in visits if visit.person not in group]
            for visit in chance.sample(strangers, min(len(strangers), _STRANGERS)):
                for way, names in self.names(gallery, visit, chance):
                    admitted[way].append(bool(names))
            for visit in (visit for visit in visits if visit.person in group and visit.name not in enrolled_from):
                for way, names in self.names(gallery, visit, chance):
                    named[way].append(names == {visit.person})
        cells = [f"{fmean(admitted[way]):.2%} / {fmean(named[way]):.1%}" if named[way] else "" for way in _WAYS]
        print(f"| {title}: {len(admitted['Watch'])} / {len(named['Watch'])} |", " | ".join(cells), "|", flush=True)

    def report_tracks(self, title: str, visits: list[Recording]) -> None:
        """Splits, and blends where each visit is followed at once by someone else's."""
        identify = partial(self.identify, next(iter(self.galleries)))
        split = fmean(len(as_watched(self.engine, visit, identify)) > 2 for visit in visits)
        shuffled = random.Random(0).sample(visits, len(visits))
        pairs = [(a, b) for a, b in pairwise(shuffled) if a.person != b.person]
        blended = 0
        for a, b in pairs:
            both = Recording("", "", [], a.frames[:15] + b.frames[:15])
            faces = (probe.face for probe in as_burst(self.engine, both))
            blended += any(min(face.best_frames) < len(a.frames[:15]) <= face.last_frame for face in faces)
        print(f"{title}: {split:.1%} of visits are split, and {blended} of {len(pairs)} pairs are joined.", flush=True)


def liveness(site: Site, title: str, recordings: list[Recording], *, live: bool) -> None:
    """A frame without a face, or that cannot be judged, does not pass. Nor does a visit without a track."""
    identify = partial(site.identify, next(iter(site.galleries)))

    def watched(visit: Recording) -> bool:
        answers = []
        as_watched(site.engine, visit, lambda probe: answers.append(probe.face.liveness) or identify(probe))
        return any(answers)

    def report(unit: str, length: int | None, passes) -> None:
        wrong, total = Counter(), Counter()
        for visit in (visit for each in recordings for visit in (each.cut(length) if length else [each])):
            wrong[visit.person] += passes(visit) != live
            total[visit.person] += 1
        worst = max(total, key=lambda person: wrong[person] / total[person])
        overall = f"{wrong.total() / total.total():.2%} ({wrong.total()} of {total.total()})"
        print(f"{title}, {unit}: {overall}; worst of {len(total)}: {wrong[worst]} of {total[worst]}", flush=True)

    report("frames", 1, lambda visit: any(face.liveness for face in visit.frames[0]))
    report("bursts of 20", 20, lambda visit: any(probe.face.liveness for probe in as_burst(site.engine, visit)))
    report("watched for 20", 20, watched)
    report("watched for a whole session", None, watched)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.video.visits", description=__doc__)
    parser.add_argument("nuaa", type=Path, help="The folder with ClientRaw and ImposterRaw.")
    parser.add_argument("london", type=Path)
    parser.add_argument("--cache", type=Path, default=Path("build/visits"), help="Empty it when the engine changes.")
    parser.add_argument("--only", choices=("nuaa", "london", "liveness"))
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Deployment(data_dir=Path(folder), model="sface") as deployment:
        engine: FaceEngine = deployment.engine
        print("| Visits, of strangers / of the enrolled |", " | ".join(_WAYS), "| (admitted / named)")
        if given.only != "london":
            live = seen(engine, nuaa(given.nuaa / "ClientRaw"), given.cache / "live", liveness=True)
            firsts = {session.person: session for session in reversed(live)}
            groups = [random.Random(seed).sample(sorted(firsts), 6) for seed in range(20)]
            site = Site(deployment, {person: session.paths[0] for person, session in firsts.items()}, groups)
        if given.only in (None, "nuaa"):
            sessions, used = [each.without_liveness() for each in live], {each.name for each in firsts.values()}
            short, long = ([visit for each in sessions for visit in each.cut(length)] for length in (20, 200))
            kinds = {"NUAA, 20 frames": short, "NUAA, 200": long}
            for name, blur in _POOR.items():
                kinds[f"NUAA, {name}"] = seen(engine, short[::4], given.cache / f"live-{name}", blur=blur)
            for title, visits in kinds.items():
                site.report(title, visits, used)
                site.report_tracks(title, visits)
        if given.only in (None, "liveness"):
            liveness(site, "Live refused", live, live=True)
            prints = seen(engine, nuaa(given.nuaa / "ImposterRaw"), given.cache / "prints", liveness=True)
            liveness(site, "Prints passed", prints, live=False)
        if given.only in (None, "london"):
            heads = london(given.london)
            photos = {head.person: head.paths.pop(2) for head in heads}
            site = Site(deployment, photos, [sorted(photos)[start::17] for start in range(17)])
            for name, blur in ({"clear": None} | _POOR).items():
                title, visits = f"London, {name}", seen(engine, heads, given.cache / f"london-{name}", blur=blur)
                site.report(title, visits)
                site.report_tracks(title, visits)


if __name__ == "__main__":
    main()
