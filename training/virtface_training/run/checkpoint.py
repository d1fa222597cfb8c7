"""All that a run needs to go on, in one file that is replaced atomically and loaded without running pickled code."""

import os
import pickle
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from virtface_models.errors import InvalidRequest, Unavailable
from virtface_training.recipes.settings import Recipe

FORMAT_VERSION = 3
"""2 has no `{id}` in a name. 1 also has fewer recipe keys, and neither the weight average nor the starting manifest."""
CHECKPOINT = "checkpoint.pt"


@dataclass(frozen=True)
class Checkpoint:
    recipe: Recipe
    graph: bytes | None
    """The ONNX model that the backbone was converted from, if it was."""
    backbone: dict[str, Tensor]
    learner: dict[str, Any]
    step: int
    data: str
    """The data's fingerprint."""
    before: dict[str, Tensor] | None
    """The starting model's embeddings of the held-out faces, in a run that fine-tunes."""
    known_people: Tensor | None = None
    """Hashed names of all whom this run, and the runs that it started from, train on."""
    inherited_licence: str = ""
    """That of the weights it started from. It is no part of the recipe, which a resume may change."""
    starting_manifest: str | None = None
    """As JSON, in a run that started from a pack, whose curves its own pack may inherit."""

    @property
    def model(self) -> dict[str, Tensor]:
        """The weights to export, or to start another run from."""
        return self.learner.get("average") or self.backbone

    @property
    def licence(self) -> str:
        own = self.recipe.pack.licence
        if self.inherited_licence in ("", own):
            return own
        return f"{own}; and those of the weights it started from: {self.inherited_licence}"

    def write(self, path: Path) -> None:
        content = {field.name: getattr(self, field.name) for field in fields(self)}
        content["recipe"] = self.recipe.model_dump_json()
        content["graph"] = self.graph and torch.frombuffer(bytearray(self.graph), dtype=torch.uint8)
        partial = path.with_suffix(".partial")
        try:
            with partial.open("wb") as file:
                torch.save({"format_version": FORMAT_VERSION, **content}, file)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        except (OSError, RuntimeError) as error:
            partial.unlink(missing_ok=True)
            cause = error.__context__ if isinstance(error.__context__, OSError) else error
            raise Unavailable(
                f"The checkpoint could not be written to {path.parent} ({cause}). Any earlier one is whole: "
                "free some space, then add --resume."
            ) from error


def read_checkpoint(path: Path) -> Checkpoint:
    """`path` is a checkpoint or the folder of its run."""
    path = path / CHECKPOINT if path.is_dir() else path
    if not path.is_file():
        raise InvalidRequest(f"There is no checkpoint at {path}. Name a folder that `virtface train --out` wrote.")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
        if content["format_version"] > FORMAT_VERSION:
            raise InvalidRequest(f"A newer virtface wrote {path}. Upgrade virtface to use it.")
        content["recipe"] = Recipe.model_validate_json(content["recipe"])
        content["graph"] = None if content["graph"] is None else content["graph"].numpy().tobytes()
        return Checkpoint(**{field.name: content[field.name] for field in fields(Checkpoint) if field.name in content})
    except (pickle.UnpicklingError, RuntimeError, OSError, EOFError, LookupError, TypeError, ValueError) as error:
        raise InvalidRequest(f"{path} is damaged, or is no virtface checkpoint. Copy it again from its run.") from error
