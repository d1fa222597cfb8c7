import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from virtface_training import VirtualSoftmax
from virtface_training.heads import build_head
from virtface_training.recipes.settings import HeadSpec
from virtface_training.step.classifier import Classifier
from virtface_training.step.world import World

CLASSES, DIMENSION = 11, 6
LABELS = np.array([3, 0, 10, 3, 7])
ANGLED = {"scale": 24, "angle": 30, "margin": 0.25}
CPU = World(torch.device("cpu"))


def classifier(sample_rate=1.0, classes=CLASSES, **options):
    torch.manual_seed(0)
    return Classifier(build_head(HeadSpec(**options)), classes, DIMENSION, CPU, sample_rate=sample_rate)


def plain_loop(features, vectors, labels, logits_of):
    total = 0
    for x, y in zip(features, labels, strict=True):
        logits = logits_of(x, vectors, y)
        top = max(logits).detach()
        total = total + sum((z - top).exp() for z in logits).log() + top - logits[y]
    return total / len(labels)


def length(vector):
    return (vector * vector).sum().sqrt()


def softmax_logits(x, vectors, y):
    return [(w * x).sum() for w in vectors]


def virtual_logits(x, vectors, y):
    return [*softmax_logits(x, vectors, y), length(vectors[y]) * length(x)]


def angled_logits(x, vectors, y):
    cosines = [(w * x).sum() / length(w) / length(x) for w in vectors]
    real = [24 * (cosine if j == y else cosine + 0.25) for j, cosine in enumerate(cosines)]
    return [*real, torch.tensor(24 * math.cos(math.pi / 6), dtype=x.dtype)]


def margin_logits(penalise):
    def logits_of(x, vectors, y):
        cosines = [(w * x).sum() / length(w) / length(x) for w in vectors]
        return [24 * (penalise(cosine) if j == y else cosine) for j, cosine in enumerate(cosines)]

    return logits_of


def assert_follows(head, formula, dtype=torch.float64):
    """At two sizes of feature: the larger puts the virtual logit far past 15."""
    torch.manual_seed(1)
    head = head.to(dtype)
    for size in (0.5, 8.0):
        features = (size * torch.randn(len(LABELS), DIMENSION, dtype=dtype)).requires_grad_()
        head.vectors.data = torch.randn(CLASSES, DIMENSION, dtype=dtype)
        inputs = (features, head.vectors)
        found, expected = head(features, LABELS), formula(*inputs)
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(torch.autograd.grad(found, inputs), torch.autograd.grad(expected, inputs))


def loop_of(logits_of):
    return lambda features, vectors: plain_loop(features, vectors, LABELS, logits_of)


def assert_is_virtual_softmax(head, dtype=torch.float64):
    start = functional.normalize(head.vectors.detach())
    assert (start @ start.T).triu(1).max() < 0.99, "class vectors must start apart"
    assert_follows(head, loop_of(virtual_logits), dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_default_head_is_the_papers_formula(dtype):
    assert_is_virtual_softmax(classifier(), dtype)


class NormAcrossTheBatch(nn.Module):
    def __init__(self):
        super().__init__()
        self.vectors = classifier().vectors

    def forward(self, features, labels):
        virtual = self.vectors[labels].norm(dim=0) * features.norm(dim=1, keepdim=True)
        return functional.cross_entropy(torch.cat([features @ self.vectors.T, virtual], 1), torch.tensor(labels))


def started_at_one():
    head = classifier()
    nn.init.ones_(head.vectors)
    return head


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [(NormAcrossTheBatch, "not close"), (started_at_one, "start apart"), (lambda: classifier(clip=15), "not close")],
)
def test_the_check_fails_on_each_widely_copied_mistake(wrong, complaint):
    with pytest.raises(AssertionError, match=complaint):
        assert_is_virtual_softmax(wrong())


def test_the_virtual_loss_bottoms_out_at_ln_2():
    head = classifier(classes=DIMENSION)
    head.vectors.data = 10 * torch.eye(DIMENSION)
    loss = head(10 * torch.eye(DIMENSION), np.arange(DIMENSION))
    assert loss.item() == pytest.approx(math.log(2), abs=1e-4)


def arc(cosine):
    return (cosine.acos() + 0.5).cos() if cosine.acos() + 0.5 < math.pi else cosine - 0.5 * math.sin(0.5)


@pytest.mark.parametrize(
    ("options", "logits_of"),
    [
        ({"name": "softmax"}, softmax_logits),
        ({"name": "cosface", "scale": 24, "margin": 0.25}, margin_logits(lambda cosine: cosine - 0.25)),
        ({"name": "arcface", "scale": 24}, margin_logits(arc)),
        (ANGLED, angled_logits),
        ({"angle": 60}, lambda x, w, y: [*softmax_logits(x, w, y), length(w[y]) * length(x) / 2]),
        ({"clip": 15}, lambda x, w, y: [*softmax_logits(x, w, y), (length(w[y]) * length(x)).clamp(max=15)]),
    ],
)
def test_the_other_heads_follow_their_formulas(options, logits_of):
    assert_follows(classifier(**options), loop_of(logits_of))


@pytest.mark.parametrize("options", [{}, ANGLED, {"angle": 60, "margin": 0.1}])
def test_the_module_for_any_loop_gives_the_trainers_loss_and_gradients(options):
    module, labels = VirtualSoftmax(DIMENSION, CLASSES, **options), torch.from_numpy(LABELS)
    assert [weight.shape for weight in module.parameters()] == [(CLASSES, DIMENSION)]

    def loss(features, vectors):
        logits = torch.func.functional_call(module, {"weight": vectors}, (features, labels))
        assert logits.shape == (len(LABELS), CLASSES + 1)
        return functional.cross_entropy(logits, labels)

    assert_follows(classifier(**options), loss)


def test_the_module_refuses_what_it_could_only_misread():
    with pytest.raises(TypeError):
        VirtualSoftmax(128, 1000, 24)
    with pytest.raises(ValueError, match="angle"):
        VirtualSoftmax(128, 10, angle=1000)


def test_a_scaled_and_weighted_virtual_head_mixes_the_two_losses():
    def formula(features, vectors):
        inputs = (16 * functional.normalize(features), functional.normalize(vectors))
        return 0.2 * loop_of(virtual_logits)(*inputs) + 0.8 * loop_of(softmax_logits)(*inputs)

    assert_follows(classifier(scale=16, virtual_weight=0.2), formula)


@pytest.mark.parametrize(("options", "logits_of"), [({}, virtual_logits), (ANGLED, angled_logits)])
def test_sampling_drops_only_negative_classes_and_keeps_the_virtual_logit_exact(options, logits_of):
    head = classifier(sample_rate=0.1, classes=200, **options).double()
    head.vectors.data = torch.randn(200, DIMENSION, dtype=torch.float64)
    features = torch.randn(len(LABELS), DIMENSION, dtype=torch.float64)
    head.sample(LABELS)
    loss = head(features, LABELS)
    loss.backward()
    head.collect_gradient()

    kept = head.vectors.grad.coalesce().indices()[0].tolist()
    assert set(LABELS) <= set(kept)
    assert len(kept) == 24
    expected = plain_loop(features, head.vectors[kept], [kept.index(y) for y in LABELS], logits_of)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(head.vectors.grad.to_dense(), *torch.autograd.grad(expected, head.vectors))
