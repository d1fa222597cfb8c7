"""The backbone, its class vectors and their optimisers: one training step, and the state that steps change."""

import copy
import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from virtface_models.errors import InvalidRequest
from virtface_training.backbones.mirrored import Mirrored
from virtface_training.backbones.unfold import BATCH_NORMS
from virtface_training.data import augment
from virtface_training.heads import build_head
from virtface_training.recipes.settings import Recipe
from virtface_training.step.batches import Batch
from virtface_training.step.classifier import Classifier
from virtface_training.step.optimizers import backbone_optimizers, class_optimizer
from virtface_training.step.world import World


def choose_precision(wanted: str, device: torch.device) -> torch.dtype:
    if wanted != "auto":
        dtype: torch.dtype = getattr(torch, wanted)
        return dtype
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    features = torch.cpu.get_capabilities()
    return torch.bfloat16 if features.get("avx512_bf16") or features.get("amx_bf16") else torch.float32


class Learner:
    def __init__(self, recipe: Recipe, backbone: nn.Module, classes: int, world: World) -> None:
        self.recipe, self.world = recipe, world
        self.precision = choose_precision(recipe.run.precision, world.device)
        self.backbone = backbone.to(world.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.anchor = copy.deepcopy(backbone).eval().requires_grad_(False) if recipe.finetune.anchor else None
        _freeze_past(backbone, recipe.finetune.depth)
        self.average = copy.deepcopy(backbone).requires_grad_(False) if recipe.optimizer.average else None
        head, dimension = recipe.head, recipe.backbone.dimension
        self.classifier = Classifier(
            build_head(head), classes, dimension, world, sharded=head.sharded, sample_rate=head.sample_rate
        ).to(world.device)

        self._backbone_optimizers = backbone_optimizers(backbone, recipe.optimizer, self.precision)
        self._class_optimizer = class_optimizer(self.classifier.vectors, recipe.optimizer, sampled=head.sample_rate < 1)
        self._optimizers = [*self._backbone_optimizers, self._class_optimizer]
        self._full_rates = [[group["lr"] for group in optimizer.param_groups] for optimizer in self._optimizers]
        self._scaler = torch.GradScaler(world.device.type, enabled=self.precision == torch.float16)

        # Compiled before it is wrapped: through the wrapper each block is traced alone, and fails at a second map size.
        self._features: Callable[[Tensor], Tensor] = torch.compile(backbone) if recipe.run.compile else backbone
        self._loss: Callable[..., Tensor] = self.classifier
        if world.size > 1:
            self._features = DistributedDataParallel(self._features)
            if not self.classifier.sharded:
                self._loss = DistributedDataParallel(self.classifier)
        self._replicated = [net for net in (self._features, self._loss) if isinstance(net, DistributedDataParallel)]

    def describe(self) -> str:
        parts = f"{self.recipe.backbone.name} backbone, {self.recipe.head.name} head"
        return f"{parts}, {self.world.size} × {self.world.device.type}, {str(self.precision).removeprefix('torch.')}"

    def step(self, batch: Batch, number: int, rate_factor: float) -> float:
        """Train on one batch and return its mean loss. Nothing is updated if that or a gradient is not finite."""
        loss, norm = self.gradients(batch, number).tolist()  # the step's one wait for a GPU
        overflowed = self._scaler.is_enabled() and math.isfinite(loss) and not math.isfinite(norm)
        if overflowed:
            self._scaler.update(self._scaler.get_scale() / 2)
        elif math.isfinite(loss + norm):
            self.update(norm, rate_factor)
            self._follow_with_average(number)
        else:
            raise InvalidRequest(
                f"Step {number + 1} gave a loss or gradient that is not finite, so it was refused; the last checkpoint "
                "is whole. Start again with a lower optimizer.rate, or resume with --set run.precision=float32."
            )
        return float(loss)

    def gradients(self, batch: Batch, number: int) -> Tensor:
        """Returns the loss and the gradient's norm, both over all processes."""
        random = np.random.default_rng([self.recipe.seed, number, self.world.rank, 1])
        torch.manual_seed(random.integers(2**63))
        self.backbone.train()
        if self.recipe.finetune.freeze_batchnorm:
            for module in self.backbone.modules():
                if isinstance(module, BATCH_NORMS):
                    module.eval()

        for optimizer in self._optimizers:
            optimizer.zero_grad()
        batch = batch._replace(crops=batch.crops.to(self.world.device, non_blocking=True))
        passes = batch.split(self.recipe.schedule.accumulate, self.world.size)
        loss = torch.zeros((), device=self.world.device)
        self.classifier.sample(batch.labels)
        for part in passes:
            with ExitStack() as stack:
                for network in self._replicated if part is not passes[-1] else ():
                    stack.enter_context(network.no_sync())
                share = self._loss_of(part) / len(passes)
                self._scaler.scale(share).backward()
            loss += share.detach()
        self.classifier.collect_gradient()

        for optimizer in self._optimizers:
            if any(group["params"] for group in optimizer.param_groups):
                self._scaler.unscale_(optimizer)
        copies = self.world.size
        backbone, classes = (nn.utils.get_total_norm(_gradients(part)) for part in (self.backbone, self.classifier))
        squares = backbone.square() / copies + classes.square() / (1 if self.classifier.sharded else copies)
        mean_loss, squares = self.world.total(torch.stack([loss / copies, squares]))
        return torch.stack([mean_loss, squares.sqrt()])

    def _loss_of(self, batch: Batch) -> Tensor:
        clean = images = augment.as_images(batch.crops)  # as the anchor sees them, and as the backbone does
        if self.recipe.augment.enabled:
            clean = augment.move(clean, self.recipe.augment)
            images = augment.distort(clean, self.recipe.augment)
        if self.recipe.camera is not None:
            images = augment.partly_through_camera(images, self.recipe.camera)
        features = self.in_precision(self._features, images)
        loss = self._loss(features, batch.labels)
        if self.anchor is None:
            return loss
        drift = 1 - functional.cosine_similarity(features, self.in_precision(self.anchor, clean))
        return loss + self.recipe.finetune.anchor * drift.mean()

    @torch.no_grad()
    def _follow_with_average(self, number: int) -> None:
        if self.average is None or self.recipe.optimizer.average is None:
            return
        # Early on it forgets faster, so that a short run's average is not mostly its first weights.
        kept = min(self.recipe.optimizer.average, number / (number + 9))
        for mean, now in zip(self.average.state_dict().values(), self.backbone.state_dict().values(), strict=True):
            mean.copy_(mean.lerp(now, 1 - kept) if mean.is_floating_point() else now)

    def for_measuring(self, *, mirror: bool = False) -> Callable[[Tensor], Tensor]:
        """The network that a pack would hold: the average, where there is one."""
        model = self.backbone if self.average is None else self.average
        network = (Mirrored(model) if mirror else model).eval()
        return lambda images: self.in_precision(network, images.to(self.world.device))

    def update(self, gradient_norm: float, rate_factor: float) -> None:
        limit = self.recipe.optimizer.clip_norm
        if limit is not None and gradient_norm > limit:
            for gradient in (*_gradients(self.backbone), *_gradients(self.classifier)):
                gradient.mul_(limit / gradient_norm)
        for optimizer, rates in zip(self._optimizers, self._full_rates, strict=True):
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * rate_factor
            optimizer.step()
        self._scaler.update()

    def in_precision(self, network: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        """Runs a network in the run's precision. What follows it, the head above all, is float32."""
        images = images.contiguous(memory_format=torch.channels_last)
        if self.precision == torch.float32:
            return network(images)
        with torch.autocast(self.world.device.type, self.precision):
            return network(images).float()

    def whole(self, rows: Tensor) -> Tensor:
        """A row for every class, from each process's own. All processes must call it; the leader gets the answer."""
        rows = rows.detach().cpu()
        return self.world.joined_rows(rows) if self.classifier.sharded else rows

    def state(self) -> dict[str, Any]:
        """Everything but the backbone's weights, in a form that any number of processes can load."""
        moments = self._class_optimizer.state.get(self.classifier.vectors, {})
        return {
            "classes": self.whole(self.classifier.vectors),
            "class_moments": {key: v if key == "step" else self.whole(v) for key, v in sorted(moments.items())},
            "optimizers": [optimizer.state_dict() for optimizer in self._backbone_optimizers],
            "anchor": None if self.anchor is None else self.anchor.state_dict(),
            "average": None if self.average is None else self.average.state_dict(),
            "scaler": self._scaler.state_dict(),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        shard = self.classifier.shard
        self.classifier.load_state_dict({"vectors": state["classes"][shard]})
        moments = {key: v if key == "step" else v[shard].clone() for key, v in state["class_moments"].items()}
        self._class_optimizer.load_state_dict({**self._class_optimizer.state_dict(), "state": {0: moments}})
        for optimizer, saved in zip(self._backbone_optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
        if self.anchor is not None:
            self.anchor.load_state_dict(state["anchor"])
        if self.average is not None:
            self.average.load_state_dict(state["average"])
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])


def _freeze_past(backbone: nn.Module, depth: float) -> None:
    """Only that share of the convolutions and dense layers trains, from the input on, with what lies between them."""
    modules = list(backbone.modules())
    starts = [index for index, module in enumerate(modules) if isinstance(module, nn.Conv2d | nn.Linear)]
    if (trained := math.ceil(depth * len(starts))) < len(starts):
        for module in modules[starts[trained] :]:
            module.requires_grad_(False)


def _gradients(module: nn.Module) -> list[Tensor]:
    gradients = [weight.grad for weight in module.parameters() if weight.grad is not None]
    return [gradient.values() if gradient.is_sparse else gradient for gradient in gradients]
