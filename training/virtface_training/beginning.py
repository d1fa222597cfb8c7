"""What a run begins with: random weights, another model's, or its own checkpoint's."""

import torch

from virtface_models.errors import InvalidRequest
from virtface_training.backbones import build_backbone
from virtface_training.checkpoint import Checkpoint
from virtface_training.init import Start, load_start, rebuild_backbone
from virtface_training.recipe import Recipe


def begin(recipe: Recipe, init: str | None, saved: Checkpoint | None) -> tuple[Recipe, Start]:
    """The recipe comes back with what a starting model decides."""
    torch.manual_seed(recipe.seed)
    start = None
    if init is not None:
        start = load_start(init, recipe.backbone)
        mirror = recipe.pack.mirror if "mirror" in recipe.pack.model_fields_set else start.mirror
        pack = recipe.pack.model_copy(update={"mirror": mirror})
        recipe = recipe.model_copy(update={"backbone": start.spec, "pack": pack})
    if saved is not None:
        _require_same(recipe, saved.recipe)
        backbone = rebuild_backbone(recipe.backbone, saved.graph)
        backbone.load_state_dict(saved.backbone)
        start = Start(backbone, recipe.backbone, saved.graph, saved.inherited_licence, known_people=saved.known_people)
    if start is None and (recipe.finetune.anchor or recipe.head.start == "means"):
        raise InvalidRequest("This recipe fine-tunes a model. Name the one to start from, as in --init sface.")
    return recipe, start or Start(build_backbone(recipe.backbone), recipe.backbone, None, "", trained=False)


def _require_same(recipe: Recipe, saved: Recipe) -> None:
    now, then = (r.model_dump(exclude={"run", "pack"}) for r in (recipe, saved))
    if changed := [section for section in now if now[section] != then[section]]:
        raise InvalidRequest(
            f"The recipe differs from the run's own in: {', '.join(changed)}. Only run.* and pack.* may change on a "
            "resume. Leave out the recipe and --init to use the run's own, or start a new run with --init."
        )
