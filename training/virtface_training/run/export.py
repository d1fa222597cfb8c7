"""From a checkpoint to a pack that is checked against PyTorch and calibrated on the run's held-out people."""

import logging
import tempfile
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from virtface_models.cpus import available_cpus
from virtface_models.errors import InvalidPack
from virtface_models.evaluation.calibrate import cautious_end, measure_calibration
from virtface_models.evaluation.poor_pairs import measure_pair_curves
from virtface_models.evaluation.scores import accepted_at
from virtface_models.faces import Floats, Pixels
from virtface_models.labelled.bulk import read_ahead
from virtface_models.packs.catalog import DEFAULT, SFACE, load_pack
from virtface_models.packs.manifest import Manifest
from virtface_models.packs.pack import Pack, Preprocessing, require_empty, write_pack
from virtface_models.packs.regions import fit_regions
from virtface_models.pipeline.embed import Embedder
from virtface_models.terminal import progress
from virtface_training.backbones import build_backbone
from virtface_training.backbones.mirrored import Mirrored
from virtface_training.data.augment import as_images
from virtface_training.data.crops import scaled
from virtface_training.data.split import to_manifest
from virtface_training.run.checkpoint import read_checkpoint
from virtface_training.run.folder import HELD_OUT
from virtface_training.run.validation import held_out_embeddings
from virtface_training.run.verdict import may_inherit, verdict

INHERITED = "the curves of"
"""How the `source` of an inherited calibration begins."""
_OWN = "people held out of its training data"
LEAST_COSINE = 0.9999
ACCEPTED, ACCEPTED_BY_SFACE = "held_out_accepted_at_fmr_1e-3", "held_out_accepted_by_sface_at_fmr_1e-3"


def export_onnx(backbone: nn.Module, size: int) -> bytes:
    """One file with a free batch axis, and none of the local paths that the exporter writes into its nodes."""
    for chatty in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            backbone.eval(),
            (torch.zeros(2, 3, size, size),),
            input_names=["faces"],
            output_names=["features"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    for part in (model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    return model.SerializeToString()


def export_pack(source: Path, folder: Path, measured: dict[str, Tensor] | None = None) -> Pack:
    """`source` is a checkpoint or its run. Without the run's held-out faces beside it, the pack is not calibrated.

    `measured` are the run's own embeddings of those faces, where it has them at hand.
    """
    require_empty(folder)
    checkpoint = read_checkpoint(source)
    spec, size = checkpoint.recipe.pack, checkpoint.recipe.backbone.size
    backbone = build_backbone(checkpoint.recipe.backbone, checkpoint.graph)
    backbone.load_state_dict(checkpoint.model)
    network = (Mirrored(backbone) if spec.mirror else backbone).eval()

    crops = labels = None
    with suppress(FileNotFoundError), np.load((source if source.is_dir() else source.parent) / HELD_OUT) as saved:
        if saved["data"] == checkpoint.data:
            crops, labels = saved["crops"], saved["labels"]
    with tempfile.TemporaryDirectory() as scratch:
        draft = write_pack(
            Path(scratch) / "pack",
            export_onnx(network, size),
            input=Preprocessing(size=size, channels="RGB", mean=(127.5,) * 3, std=(127.5,) * 3),
            licence=checkpoint.licence,
            # Without the keys that name this machine's files.
            recipe=checkpoint.recipe.model_dump(mode="json", exclude={"run": True, "data": {"pair_sets"}}),
            trained_on="" if checkpoint.known_people is None else to_manifest(checkpoint.known_people.numpy()),
            **spec.model_dump(exclude={"mirror", "licence"}),
        )
        name = spec.name.replace("{id}", draft.id[:6])
        if not (least := agreement(draft, network, crops)) >= LEAST_COSINE:
            raise InvalidPack(
                f"The exported model differs from PyTorch's (cosine {least:.5f}, under {LEAST_COSINE}), so no pack was "
                "written. The checkpoint is whole. If the recipe sets pack.half, resume with --set pack.half=false."
            )
        if crops is None or labels is None:
            return draft.remeasured(folder, name=name)
        embedder = Embedder(draft, device="cpu", threads=available_cpus())
        embeddings = _embed_crops(embedder, crops)
        compared = {ACCEPTED: embeddings}
        with suppress(InvalidPack):  # A damaged copy of sface must not cost a run its pack.
            if SFACE.local():
                compared[ACCEPTED_BY_SFACE] = served_embeddings(load_pack(DEFAULT), crops)
        accuracy = {key: round(accepted_at(each, labels, 1e-3), 4) for key, each in compared.items()}
        pair_curves = measure_pair_curves(crops, labels, partial(_embed_crops, embedder))
        tuned, calibration, regions = None, None, fit_regions(embeddings, labels)
        if checkpoint.before is not None:
            measured = measured or held_out_embeddings(network, crops, checkpoint.recipe.camera)
            tuned, before = verdict(checkpoint.before, measured, labels), checkpoint.before["clean"].numpy()
            start = Manifest.model_validate_json(checkpoint.starting_manifest) if checkpoint.starting_manifest else None
            start = start and start.current()
            regions = regions or (start.regions if start else None)
            if start and start.calibration and may_inherit(start.calibration, before, embeddings, labels):
                origin = f"{INHERITED} {start.name}, which was measured on {start.calibration.source}"
                calibration = start.calibration.model_copy(update={"source": origin})
                pair_curves = pair_curves or start.pair_curves
        if calibration is None:
            calibration = cautious_end(measure_calibration(embeddings, labels, source=_OWN), embeddings, labels)
        curves = {"calibration": calibration, "pair_curves": pair_curves, "regions": regions}
        return draft.remeasured(folder, name=name, accuracy=accuracy, fine_tuning=tuned, **curves)


def served_embeddings(pack: Pack, crops: Pixels, *, exact: bool = False) -> Floats:
    return _embed_crops(Embedder(pack, device="cpu", threads=available_cpus(), exact=exact), crops)


def _embed_crops(embedder: Embedder, crops: Pixels) -> Floats:
    """On all cores: the embedder gives each caller one."""
    threads, parts = available_cpus(), np.array_split(crops, len(crops) // 32 + 1)
    images, embedded = ([*map(Image.fromarray, part)] for part in parts), []
    with progress("Embedding") as advance:
        for rows in read_ahead(embedder, images, threads=threads, ahead=2 * threads):
            embedded.append(rows)
            advance(len(embedded), len(parts))
    return np.concatenate(embedded)


@torch.no_grad()
def agreement(pack: Pack, network: nn.Module, crops: Pixels | None = None) -> float:
    """The least cosine between the pack's embeddings and PyTorch's, on some of `crops` or else on smooth noise."""
    if crops is None:
        noise = np.random.default_rng(0).integers(0, 256, (8, 8, 8, 3), np.uint8)
        crops = np.stack([scaled(Image.fromarray(tile), pack.manifest.input.size) for tile in noise])
    crops = crops[:: len(crops) // 32 + 1]
    expected = functional.normalize(network.eval()(as_images(torch.from_numpy(crops)))).numpy()
    return float((expected * served_embeddings(pack, crops, exact=True)).sum(1).min())
