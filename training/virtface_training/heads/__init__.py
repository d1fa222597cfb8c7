"""Losses on a classifier's logits."""

from typing import assert_never

from virtface_training.heads.baselines import ArcFace, CosFace, Softmax
from virtface_training.heads.head import Head
from virtface_training.heads.virtual import Virtual
from virtface_training.recipes.settings import HeadSpec


def build_head(spec: HeadSpec) -> Head:
    given = spec.model_dump(include={"scale", "margin"}, exclude_none=True)
    match spec.name:
        case "virtual":
            return Virtual(spec.scale, spec.angle, spec.margin or 0.0, spec.virtual_weight, spec.clip)
        case "softmax":
            return Softmax(spec.scale)
        case "cosface":
            return CosFace(**given)
        case "arcface":
            return ArcFace(**given)
    assert_never(spec.name)
