"""Measures a named pack's pair curves, and writes them into its manifest: python -m tools.fit_pair_curves LFW PACK."""

import argparse
from pathlib import Path

import numpy as np

from tools.lfw import fitting_faces
from virtface_models import FaceEngine, packs
from virtface_models.evaluation.poor_pairs import measure_pair_curves
from virtface_models.packs.catalog import pack_names
from virtface_models.packs.pack import MANIFEST


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lfw", type=Path, help="Folder of LFW's <person>/<photo>.")
    parser.add_argument("pack", choices=pack_names())
    arguments = parser.parse_args()
    engine = FaceEngine(arguments.pack)
    crops = [face.crop for _, face in fitting_faces(arguments.lfw, engine, people=100)]
    curves = measure_pair_curves(crops, np.arange(len(crops)), engine.embed_crops)
    curves = curves.model_copy(update={"curves": engine.pack.pair_curves.curves | curves.curves})
    manifest = engine.pack.manifest.model_copy(update={"pair_curves": curves})
    (Path(packs.__path__[0]) / arguments.pack / MANIFEST).write_text(manifest.model_dump_json(indent=1) + "\n")


if __name__ == "__main__":
    main()
