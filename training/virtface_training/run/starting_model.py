"""What a run starts from: random weights, its own checkpoint, another run, a pack or an `arcface_torch` state dict."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from virtface_models.errors import InvalidRequest, NotFound
from virtface_models.packs.catalog import DEFAULT, NAMED, load_pack
from virtface_models.packs.pack import MANIFEST, Pack
from virtface_training.backbones import build_backbone
from virtface_training.backbones.converted import with_backbone_input
from virtface_training.backbones.iresnet import DEPTHS
from virtface_training.backbones.mirrored import Mirrored, is_mirrored
from virtface_training.backbones.unfold import unfold
from virtface_training.data.split import from_manifest
from virtface_training.recipes.settings import BackboneSpec, Recipe
from virtface_training.run.checkpoint import Checkpoint, read_checkpoint
from virtface_training.run.export import LEAST_COSINE, agreement

_CHOICES = f"Give {DEFAULT}, another pack, a run or its checkpoint, or an arcface_torch state dict."


@dataclass(frozen=True)
class StartingModel:
    """`spec` has the true name, size and dimension. `graph` is the ONNX that the backbone was converted from."""

    backbone: nn.Module
    spec: BackboneSpec
    graph: bytes | None
    licence: str
    mirror: bool = False
    known_people: Tensor | None = None
    manifest: str | None = None


def starting_model(recipe: Recipe, init: str | None, saved: Checkpoint | None) -> tuple[Recipe, StartingModel]:
    """The recipe comes back with what the starting model decides."""
    torch.manual_seed(recipe.seed)
    if saved is not None:
        start = _from_checkpoint(saved, saved.recipe.backbone, saved.backbone, saved.inherited_licence)
        start = replace(start, manifest=saved.starting_manifest)
    elif init is not None:
        start = load_starting_model(init, recipe.backbone)
    elif recipe.finetune.anchor or recipe.head.start == "means" or recipe.backbone.unfold:
        raise InvalidRequest("This recipe fine-tunes a model. Name the one to start from, as in --init sface.")
    else:
        start = StartingModel(build_backbone(recipe.backbone), recipe.backbone, None, "")
    if init is not None:
        mirror = recipe.pack.mirror if "mirror" in recipe.pack.model_fields_set else start.mirror
        mirror = mirror and not (start.graph and is_mirrored(start.graph))
        pack = recipe.pack.model_copy(update={"mirror": mirror})
        recipe = recipe.model_copy(update={"backbone": start.spec, "pack": pack})
    if saved is not None:
        _require_same(recipe, saved.recipe)
    return recipe, start


def _require_same(recipe: Recipe, saved: Recipe) -> None:
    # What `data.aligned` changes shows in the faces' fingerprint.
    free: dict[str, Any] = {"run": True, "pack": True, "schedule": {"accumulate"}, "data": {"aligned"}}
    now, then = (r.model_dump(exclude=free) for r in (recipe, saved))
    if changed := [section for section in now if now[section] != then[section]]:
        raise InvalidRequest(
            f"The recipe differs from the run's own in: {', '.join(changed)}. Only run.*, pack.* and "
            "schedule.accumulate may change on a resume. Leave out the recipe and --init to use the run's own, or "
            "start a new run with --init."
        )


def load_starting_model(init: str, spec: BackboneSpec) -> StartingModel:
    """The model brings its own architecture, unless it is a pack to unfold. Of `spec` only the dropout then counts."""
    path = Path(init).expanduser()
    if init in NAMED or init.startswith("hf://") or path.suffix.lower() == ".zip" or (path / MANIFEST).is_file():
        return _from_pack(load_pack(init), spec)
    if not init or not path.exists():
        raise NotFound(f"There is no {init!r} to start from. {_CHOICES}")
    if path.suffix.lower() == ".onnx":
        raise InvalidRequest(f"{path} does not say how to feed it. Make a pack of it with `virtface models import`.")
    saved = _load_weights(path) if path.is_file() else None
    if saved is not None and "recipe" not in saved:
        return _from_state_dict(path, saved, spec)
    checkpoint = read_checkpoint(path)
    spec = checkpoint.recipe.backbone.model_copy(update={"dropout": spec.dropout, "unfold": False})
    return _from_checkpoint(checkpoint, spec, checkpoint.model, checkpoint.licence)


def _from_checkpoint(saved: Checkpoint, spec: BackboneSpec, weights: dict[str, Tensor], licence: str) -> StartingModel:
    backbone = build_backbone(spec, saved.graph)
    backbone.load_state_dict(weights)
    return StartingModel(backbone, spec, saved.graph, licence, saved.recipe.pack.mirror, saved.known_people)


def _from_pack(pack: Pack, spec: BackboneSpec) -> StartingModel:
    manifest, size, graph, mirror = pack.manifest, pack.manifest.input.size, None, False
    if not spec.unfold:
        spec = BackboneSpec(name="onnx", size=size, dimension=pack.dimension, dropout=spec.dropout)
        backbone = build_backbone(spec, graph := with_backbone_input(pack.graph(), manifest.input))
        cure = "Start from its PyTorch weights or from another model."
    elif spec.size == size:
        backbone, mirror = build_backbone(spec), is_mirrored(pack.graph())
        unfold(pack.graph(), backbone)
        cure = "Give backbone.window and activation as the pack was trained with, or set backbone.unfold=false."
    else:
        raise InvalidRequest(f"{pack.name} takes {size} px faces. Set backbone.size={size}, or backbone.unfold=false.")
    # A conversion that is subtly wrong would train without complaint, from a worse start.
    if not (cosine := agreement(pack, Mirrored(backbone) if mirror else backbone)) >= LEAST_COSINE:
        raise InvalidRequest(
            f"{pack.name} gives other embeddings in PyTorch than when served (cosine {cosine:.4f}), "
            f"so it cannot be fine-tuned. {cure}"
        )
    known, rest = torch.from_numpy(from_manifest(manifest.trained_on)), manifest.model_dump_json(exclude={"trained_on"})
    return StartingModel(backbone, spec, graph, manifest.licence, mirror, known, rest)


def _load_weights(path: Path) -> dict[str, Any]:
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch documents no limit to what a foreign file raises
        raise InvalidRequest(f"{path} is damaged, or holds more than weights; no code is run. {_CHOICES}") from error
    if not isinstance(saved, dict):
        raise InvalidRequest(f"{path} holds no named weights. {_CHOICES}")
    return saved


def _from_state_dict(path: Path, saved: dict[str, Any], spec: BackboneSpec) -> StartingModel:
    saved = saved.get("state_dict_backbone", saved)
    weights = {str(name).removeprefix("module."): value for name, value in saved.items()}
    try:
        spec = BackboneSpec(dropout=spec.dropout, **_architecture(weights))
        backbone = build_backbone(spec)
        backbone.load_state_dict(weights)
    except (KeyError, AttributeError, ValueError, RuntimeError) as error:
        raise InvalidRequest(
            f"{path} is not the state dict of arcface_torch's r18, r34, r50, r100 or mbf. "
            "Export another architecture to ONNX, make a pack of it with `virtface models import`, and start from that."
        ) from error
    return StartingModel(backbone, spec, None, f"The terms of {path.name}")


def _architecture(weights: dict[str, Tensor]) -> dict[str, Any]:
    if "fc.weight" not in weights:
        side = weights["features.layers.0.layers.0.weight"].shape[-1]
        return {"name": "mobilefacenet", "size": 16 * side, "dimension": len(weights["features.layers.2.weight"])}
    depths = tuple(len({key.split(".")[1] for key in weights if key.startswith(f"layer{n}.")}) for n in (1, 2, 3, 4))
    dimension, inputs = weights["fc.weight"].shape
    name = {known: name for name, known in DEPTHS.items()}[depths]
    return {"name": name, "size": 16 * math.isqrt(inputs // 512), "dimension": dimension}
