import copy
import sys

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from virtface_models.errors import InvalidRequest
from virtface_models.evaluation.scores import accepted_at
from virtface_training import VirtualSoftmax
from virtface_training.backbones import build_backbone
from virtface_training.data import augment
from virtface_training.recipes.reader import load_recipe
from virtface_training.recipes.settings import AugmentSpec, CameraSpec, OptimizerSpec, ScheduleSpec
from virtface_training.step.batches import Batch
from virtface_training.step.learner import Learner
from virtface_training.step.muon import orthogonalise
from virtface_training.step.optimizers import class_optimizer, rate_factor
from virtface_training.step.world import World

TINY = ["backbone.size=32", "backbone.widths=[8,16]", "backbone.blocks=[0,1]", "backbone.dimension=16"]
SAMPLED = ["head.sharded=true", "head.sample_rate=0.5"]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def learner_on(device, *settings, processes=1):
    recipe = load_recipe("smoke", [*TINY, *settings])
    torch.manual_seed(0)
    return Learner(recipe, build_backbone(recipe.backbone), 40, World(torch.device(device), size=processes))


def batch():
    crops = np.random.default_rng(0).integers(0, 256, (16, 32, 32, 3), dtype=np.uint8)
    return Batch(torch.from_numpy(crops), np.arange(16) % 8)


def weights(learner):
    return copy.deepcopy([*learner.backbone.parameters(), learner.classifier.vectors])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize(
    "settings",
    [
        ["run.precision=float32"],
        ["run.precision=bfloat16", "optimizer.name=adamw", *SAMPLED],
        ["run.precision=float16", "optimizer.name=sgd", "optimizer.clip_norm=5", *SAMPLED],
    ],
)
def test_steps_fit_a_batch(device, settings):
    learner = learner_on(device, "augment.enabled=false", *settings)
    losses = [learner.step(batch(), number, 1.0) for number in range(30)]
    assert losses[-1] < 0.6 * losses[0]
    assert {weight.dtype for weight in weights(learner)} == {torch.float32}


@needs_cuda
def test_a_gpu_step_equals_a_cpu_step(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    settings = ["augment.enabled=false", "run.precision=float32", "optimizer.name=sgd"]
    cpu, gpu = learner_on("cpu", *settings), learner_on("cuda", *settings)
    assert gpu.step(batch(), 0, 1.0) == pytest.approx(cpu.step(batch(), 0, 1.0), rel=1e-4)
    torch.testing.assert_close(
        gpu.backbone.state_dict(), cpu.backbone.state_dict(), check_device=False, atol=1e-4, rtol=0
    )


@needs_cuda
def test_a_compiled_gpu_step_learns():
    learner = learner_on("cuda", "run.compile=true", "camera.noise=4")
    losses = [learner.step(batch(), number, 1.0) for number in range(40)]
    assert losses[-1] < losses[0]


@pytest.fixture
def process_group(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.slow
def test_a_replicated_backbone_is_compiled_whole(process_group):
    convolutions = []

    def count_convolutions(graph, inputs):
        convolutions.append(sum(node.target is torch.conv2d for node in graph.graph.nodes))
        return graph.forward

    learner, (crops, labels) = learner_on("cpu", "run.compile=true", "run.precision=float32", processes=2), batch()
    with torch.compiler.set_stance(force_backend=count_convolutions):
        learner.step(Batch(crops[:8], labels), 0, 1.0)
    assert convolutions == [4]


@pytest.mark.slow
def test_the_module_compiles_whole_and_is_replicated_and_keeps_float32_under_autocast(process_group):
    torch.manual_seed(0)
    head = VirtualSoftmax(16, 10, scale=24, angle=45, margin=0.25)
    features, labels = torch.randn(8, 16).bfloat16(), torch.arange(8)
    expected = head(features.float(), labels)
    (gradient,) = torch.autograd.grad(torch.nn.functional.cross_entropy(expected, labels), head.weight)
    wrapped = torch.nn.parallel.DistributedDataParallel(torch.compile(head, backend="eager", fullgraph=True))
    with torch.autocast("cpu", torch.bfloat16):
        logits = wrapped(features, labels)
    torch.nn.functional.cross_entropy(logits, labels).backward()
    torch.testing.assert_close((logits, head.weight.grad), (expected, gradient))


class CpuWork(TorchDispatchMode):
    """Notes each operation that touches a CPU tensor, but for uploads and scalars such as Adam's step count."""

    def __init__(self):
        super().__init__()
        self.found, self.operations = [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        self.operations += 1
        touched = [t for t in tree_leaves((args, kwargs, result)) if isinstance(t, torch.Tensor)]
        upload = operation in (torch.ops.aten._to_copy.default, torch.ops.aten.lift_fresh.default)
        blocks = operation is torch.ops.aten._to_copy.default and args[0].is_cpu and not kwargs.get("non_blocking")
        if blocks or "_coalesce." in str(operation):
            self.found.append(f"waits in {operation}")
        if not upload and any(t.device.type == "cpu" and t.ndim for t in touched):
            self.found.append(str(operation))
        return result


@pytest.mark.parametrize(
    "settings",
    [
        ["head.angle=45", "head.margin=0.2", "schedule.accumulate=2"],
        [*SAMPLED, "schedule.accumulate=2"],
        ["head.name=arcface", "optimizer.name=adamw"],
        ["camera.noise=8", "finetune.anchor=1", "optimizer.name=sgd"],
    ],
)
def test_no_tensor_of_a_step_stays_on_the_cpu_and_the_host_waits_for_none(settings):
    """On `meta`, reading a value back fails."""
    learner, faces = learner_on("meta", "run.precision=float32", "optimizer.clip_norm=1", *settings), batch()
    with CpuWork() as work:
        figures = learner.gradients(faces, 0)
        learner.update(2.0, 1.0)
    assert figures.is_meta
    assert work.operations > 200
    assert work.found == []


def test_a_step_that_is_not_finite_is_refused_before_the_update():
    learner = learner_on("cpu")
    learner.step(batch(), 0, 1.0)
    before = weights(learner)
    learner.backbone.register_forward_hook(lambda module, inputs, features: features * float("inf"))
    with pytest.raises(InvalidRequest, match=r"Step 2 .* not finite"):
        learner.step(batch(), 1, 1.0)
    torch.testing.assert_close(weights(learner), before, rtol=0, atol=0)


def test_a_sampled_step_moves_only_the_sampled_classes():
    learner = learner_on("cpu", *SAMPLED)
    before = learner.classifier.vectors.detach().clone()
    learner.step(batch(), 0, 1.0)
    moved = (learner.classifier.vectors != before).any(1)
    assert moved[:8].all()
    assert moved.sum() == 28


def test_sampled_classes_move_as_under_sparse_adam_and_go_on_from_its_moments():
    torch.manual_seed(0)
    theirs = torch.nn.Parameter(torch.randn(20, 4))
    ours, spec = copy.deepcopy(theirs), OptimizerSpec(head_rate=0.1, head_decay=0)
    reference, optimizer = torch.optim.SparseAdam([theirs], lr=0.1), class_optimizer(ours, spec, sampled=True)
    for number in range(6):
        theirs.grad = ours.grad = (torch.randn(20, 4) * (torch.rand(20, 1) < 0.5)).to_sparse(1)
        if number == 3:
            optimizer.load_state_dict(
                optimizer.state_dict() | {"state": copy.deepcopy(reference.state_dict()["state"])}
            )
        reference.step()
        optimizer.step()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_muon_evens_out_singular_values(shape):
    torch.manual_seed(0)
    values = torch.linalg.svdvals(orthogonalise(torch.randn(shape) * torch.linspace(0.1, 3, shape[1])))
    assert 0.6 < values.min() <= values.max() < 1.25


@pytest.mark.parametrize("smallest", [1e-1, 1e-6, 1e-30])
def test_muons_short_way_for_wide_matrices_agrees_with_the_long_one(smallest):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(32, 288), full_matrices=False)
    matrix = left * smallest ** torch.linspace(0, 1, 32) @ right
    expected = orthogonalise(matrix.double())
    assert (orthogonalise(matrix) - expected).norm() < 2e-3 * expected.norm()


def test_the_rate_warms_up_holds_and_falls():
    spec = ScheduleSpec(warmup_steps=10, cooldown=0.5)
    assert [rate_factor(step, 100, spec) for step in (0, 9, 50, 75, 99)] == pytest.approx([0.1, 1, 1, 0.5, 0.02])


def test_augmentation_at_zero_strength_only_mirrors():
    images = augment.as_images(batch().crops)
    still = AugmentSpec(turn=0, zoom=0, shift=0, colour=0, grey=0, blur=0, erase=0)
    torch.manual_seed(0)
    changed = augment.distort(augment.move(images, still), still)
    kept, mirrored = ((changed - other).abs().amax((1, 2, 3)) < 1e-4 for other in (images, images.flip(3)))
    assert (kept ^ mirrored).all()
    assert 0 < kept.sum() < len(images)


def test_the_camera_is_grey_and_adds_the_stated_noise():
    torch.manual_seed(0)
    seen = augment.through_camera(torch.zeros(32, 3, 28, 28), CameraSpec(size=28, noise=8))
    assert torch.equal(seen[:, 0], seen[:, 2])
    assert (seen * 127.5).std().item() == pytest.approx(8, rel=0.03)


def test_a_photo_is_not_measured_against_its_own_poor_copy():
    vectors = np.array([[1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]], np.float32)
    assert accepted_at(vectors, np.array([0, 0, 1, 1]), 1e-3, references=vectors) == 0.5


@pytest.mark.parametrize("head", [SAMPLED, ["head.name=arcface"]])
def test_accumulated_passes_make_the_same_step(head):
    same = ["augment.enabled=false", "finetune.freeze_batchnorm=true", "optimizer.name=sgd", "run.precision=float32"]
    whole, parts = (learner_on("cpu", *same, *head, f"schedule.accumulate={count}") for count in (1, 4))
    assert parts.step(batch(), 0, 1.0) == pytest.approx(whole.step(batch(), 0, 1.0), rel=1e-5)
    torch.testing.assert_close(weights(parts), weights(whole), rtol=1e-4, atol=1e-5)


def test_the_average_follows_the_weights_and_their_statistics():
    learner, expected = learner_on("cpu", "optimizer.average=0.25"), None
    for number, kept in enumerate([0, 1 / 10, 2 / 11, 0.25, 0.25]):
        learner.step(batch(), number, 1.0)
        now = {name: value.clone() for name, value in learner.backbone.state_dict().items() if value.ndim}
        expected = {name: kept * (expected or now)[name] + (1 - kept) * value for name, value in now.items()}
    torch.testing.assert_close({name: learner.average.state_dict()[name] for name in expected}, expected)
