import hashlib
import os
import zlib

import numpy as np
import pytest
import torch
from torch import nn

from virtface_models.packs.pack import Preprocessing, write_pack
from virtface_training.backbones import NAMES, build_backbone
from virtface_training.backbones.prelu import PReLU
from virtface_training.backbones.winograd import WinogradConv
from virtface_training.data.augment import as_images
from virtface_training.recipes.settings import BackboneSpec
from virtface_training.run.export import export_onnx, served_embeddings

# Deeper forms of the others. They take minutes together, so only VIRTFACE_TEST_LONG=1 exports them.
DEEP = {"iresnet34", "iresnet50", "iresnet100", "resnet34", "resnet50", "resnet101"}


def test_every_name_of_a_recipe_can_be_built():
    assert {*NAMES, "onnx"} == set(BackboneSpec.model_json_schema()["properties"]["name"]["enum"])


@pytest.mark.parametrize("name", [n for n in NAMES if n not in DEEP or os.environ.get("VIRTFACE_TEST_LONG")])
@pytest.mark.slow
def test_the_export_matches_pytorch_at_any_batch_size(name, tmp_path):
    torch.manual_seed(0)
    size = 112 if os.environ.get("VIRTFACE_TEST_LONG") else 40
    crops = np.random.default_rng(0).integers(0, 256, (9, size, size, 3), np.uint8)
    images = as_images(torch.from_numpy(crops))
    backbone = build_backbone(BackboneSpec(name=name, size=size, dimension=32, dropout=0.2))
    with torch.no_grad():
        # Real statistics, and no branch switched off by a scale of zero.
        for layer in backbone.modules():
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                layer.momentum = 1.0
                layer.weight.uniform_(0.3, 0.6)
        backbone.train()(images)
        expected = nn.functional.normalize(backbone.eval()(images)).numpy()
    assert (expected[0] @ expected[1:].T).max() < 0.99

    given = Preprocessing(size=size, channels="RGB", mean=(127.5,) * 3, std=(127.5,) * 3)
    pack = write_pack(
        tmp_path / "pack", export_onnx(backbone, size), name=name, input=given, licence="test", training_data="none"
    )
    for count in (1, 7):
        cosines = (served_embeddings(pack, crops[:count], exact=True) * expected[:count]).sum(1)
        assert cosines.min() >= 0.9999


@pytest.mark.parametrize(("window", "rows", "columns"), [(0.7, (17, 72), (12, 67)), (0.975, (2, 79), (1, 78))])
def test_a_window_is_all_that_the_net_sees(window, rows, columns):
    torch.manual_seed(0)
    backbone = build_backbone(BackboneSpec(size=80, window=window, widths=(8, 8), blocks=(0, 1), activation="silu"))
    images = torch.randn(2, 3, 80, 80, requires_grad=True)
    backbone.eval()(images).sum().backward()
    seen = images.grad.abs().sum((0, 1)).nonzero()
    assert (seen.min(0).values.tolist(), seen.max(0).values.tolist()) == tuple(
        map(list, zip(rows, columns, strict=True))
    )


# The values in the next two tests were taken from arcface_torch's own modules.
@pytest.mark.parametrize(
    ("name", "digest"),
    [
        ("iresnet18", "64c38c6a525d"),
        ("iresnet34", "1c2b7eb0dd23"),
        ("iresnet50", "128b2972cc7b"),
        ("iresnet100", "5a3675233f7c"),
        ("mobilefacenet", "c3ea6be86d91"),
    ],
)
def test_names_and_shapes_are_those_of_arcface_torch(name, digest):
    with torch.device("meta"):
        weights = build_backbone(BackboneSpec(name=name, dimension=512)).state_dict()
    layout = sorted((key, tuple(tensor.shape)) for key, tensor in weights.items())
    assert hashlib.sha256(repr(layout).encode()).hexdigest()[:12] == digest


@pytest.mark.parametrize(
    ("name", "expected"),
    [("iresnet18", [-1.2193, -0.6057, -1.9077, -1.0589]), ("mobilefacenet", [0.3615, -0.1728, 1.3439, -0.7224])],
)
def test_the_same_weights_give_the_features_of_arcface_torch(name, expected):
    backbone = build_backbone(BackboneSpec(name=name, dimension=512)).eval()
    for key, tensor in backbone.state_dict().items():
        wave = torch.arange(tensor.numel(), dtype=torch.float64).mul(0.7).add(zlib.crc32(key.encode()) % 100)
        wave = wave.square().sin().view(tensor.shape)
        offset = 0.5 if key.endswith(("weight", "var")) else 0
        tensor.copy_(wave * 2 / tensor[0].numel() ** 0.5 if tensor.ndim > 1 else wave * 0.1 + offset)
    image = torch.linspace(0, 3000, 3 * 112 * 112, dtype=torch.float64).sin().float().view(1, 3, 112, 112)
    with torch.no_grad():
        assert backbone(image)[0, :4].tolist() == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(("shape", "slopes"), [((4, 6, 5, 5), 6), ((4, 6, 5, 5), 1), ((4, 6), 6)])
@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
def test_our_prelu_has_the_gradients_of_pytorchs(shape, slopes, precision):
    results = []
    for kind in (PReLU, nn.PReLU):
        torch.manual_seed(0)
        layer, x = kind(slopes), torch.randn(shape).round(decimals=1).to(precision).requires_grad_()
        nn.init.uniform_(layer.weight, -1, 2)
        with torch.autocast("cpu", enabled=precision == torch.bfloat16):
            y = layer(x)
        y.backward(torch.randn_like(y))
        results.append((y, x.grad, layer.weight.grad))
    tolerance = 1e-5 if precision == torch.float32 else 0.02
    torch.testing.assert_close(*results, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize(("height", "width"), [*((side, side) for side in range(1, 10)), (4, 7)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_winograd_has_the_output_and_gradients_of_a_plain_convolution(height, width, layout):
    torch.manual_seed(0)
    layer = WinogradConv(64).to(memory_format=layout)
    x = torch.randn(3, 64, height, width).contiguous(memory_format=layout).requires_grad_()
    pull = torch.randn(x.shape)
    ours, plain = layer(x), torch.conv2d(x, layer.weight, padding=1)
    assert (ours.grad_fn.name() != plain.grad_fn.name()) == (2 <= height == width <= 8)
    results = [(y, *torch.autograd.grad(y, (x, layer.weight), pull)) for y in (ours, plain)]
    for found, expected in zip(*results, strict=True):
        assert (found - expected).norm() < 2e-4 * expected.norm()


def test_winograd_stays_out_of_evaluation_and_of_coarse_precisions():
    layer, x = WinogradConv(64), torch.randn(2, 64, 7, 7)
    with torch.autocast("cpu"):
        assert torch.equal(layer(x), torch.conv2d(x, layer.weight, padding=1))
    assert torch.equal(layer.eval()(x), torch.conv2d(x, layer.weight, padding=1))
