import numpy as np
import onnx.parser
import pytest
import torch
from PIL import Image
from torch import nn

from virtface_models.errors import InvalidRequest, NotFound
from virtface_models.packs.catalog import load_pack
from virtface_models.packs.manifest import Manifest
from virtface_models.packs.pack import Preprocessing, write_pack
from virtface_training.backbones import build_backbone
from virtface_training.backbones.converted import ConvertedNet
from virtface_training.backbones.mirrored import Mirrored
from virtface_training.backbones.unfold import remeasure_statistics
from virtface_training.data.augment import as_images
from virtface_training.recipes.reader import load_recipe
from virtface_training.recipes.settings import BackboneSpec, PackSpec, Recipe
from virtface_training.run.checkpoint import Checkpoint
from virtface_training.run.export import export_onnx, served_embeddings
from virtface_training.run.starting_model import load_starting_model, starting_model

PLAIN = Preprocessing(size=16, channels="RGB", mean=(127.5,) * 3, std=(127.5,) * 3)
FOREIGN = Preprocessing(size=16, channels="BGR", mean=(104, 117, 123), std=(50, 60, 70))


def graph(body, opset=18, **shapes):
    """An ONNX model from its text, with random weights of the given shapes."""
    header = f'<ir_version: 8, opset_import: ["": {opset}]> net (float[N,3,16,16] x) => (float[N,8] y)'
    model = onnx.parser.parse_model(f"{header} {body}")
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = random.uniform(0.5, 1, shape) if name.startswith("positive") else random.normal(0, 0.3, shape)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    return model.SerializeToString()


def pack_of(folder, model, given=PLAIN):
    return write_pack(folder, model, name="foreign", input=given, licence="Its own", training_data="none")


def assert_gives_the_embeddings_of(pack, backbone, samples):
    size = pack.manifest.input.size
    faces = [Image.open(samples / f"s{person}/1.png").resize((size, size)) for person in range(1, 8)]
    crops = np.stack([np.stack([faces[i], faces[i - 1], faces[i]], -1) for i in range(7)])
    with torch.no_grad():
        ours = nn.functional.normalize(backbone.eval()(as_images(torch.from_numpy(crops)))).numpy()
    np.testing.assert_allclose(ours, served_embeddings(pack, crops, exact=True), atol=2e-4)


def assert_every_parameter_trains(start):
    start.backbone.train()(torch.rand(4, 3, start.spec.size, start.spec.size) * 2 - 1)[0, 0].backward()
    assert [name for name, weight in start.backbone.named_parameters() if weight.grad is None] == []


@pytest.mark.parametrize("name", ["virtface-s1", "virtface-s2", "sface"])
def test_a_named_pack_starts_with_its_own_embeddings(name, samples, request):
    if name == "sface":
        request.getfixturevalue("with_sface")
    pack, start = load_pack(name), load_starting_model(name, BackboneSpec())
    assert (start.spec.size, start.spec.dimension) == (pack.manifest.input.size, pack.dimension)
    assert start.licence == pack.manifest.licence
    assert_gives_the_embeddings_of(pack, start.backbone, samples)
    assert_every_parameter_trains(start)


def test_a_small_pack_unfolds_into_its_backbone_and_keeps_its_embeddings_under_new_statistics(samples):
    spec = load_recipe("small", ["backbone.unfold=true"]).backbone
    start = load_starting_model("virtface-s1", spec)
    assert (start.spec, start.graph, start.mirror) == (spec, None, True)
    faces = [Image.open(path).convert("RGB").resize((56, 56)) for path in sorted(samples.glob("s*/1.png"))]
    images = as_images(torch.from_numpy(np.stack(faces)))
    remeasure_statistics(start.backbone, images)
    assert_gives_the_embeddings_of(load_pack("virtface-s1"), Mirrored(start.backbone), samples)
    (dropout,) = (layer for layer in start.backbone if isinstance(layer, nn.Dropout))
    dropout.p = 0
    with torch.no_grad():
        assert torch.cosine_similarity(start.backbone.eval()(images), start.backbone.train()(images)).min() > 0.99


@pytest.mark.parametrize(
    "change", [{"dimension": 64}, {"size": 64}, {"blocks": (0, 1, 2, 2)}, {"blocks": (0, 1, 2, 0)}]
)
def test_a_pack_does_not_unfold_into_other_layers(change):
    spec = load_recipe("small", ["backbone.unfold=true"]).backbone
    with pytest.raises(InvalidRequest, match=r"backbone\.unfold=false"):
        load_starting_model("virtface-s1", spec.model_copy(update=change))


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.slow
def test_a_pack_with_a_window_and_silu_trains_further_only_as_what_it_is(mirror, tmp_path, samples):
    torch.manual_seed(0)
    spec = BackboneSpec(size=16, window=0.75, activation="silu", widths=(8, 8), blocks=(0, 1), unfold=True)
    backbone = build_backbone(spec)
    backbone(torch.randn(8, 3, 16, 16))
    pack = pack_of(tmp_path / "pack", export_onnx(Mirrored(backbone) if mirror else backbone, 16))
    assert load_starting_model(str(tmp_path / "pack"), spec).mirror == mirror
    assert_gives_the_embeddings_of(pack, load_starting_model(str(tmp_path / "pack"), BackboneSpec()).backbone, samples)
    for change in ({"activation": "relu"}, {"window": 0.6}):
        with pytest.raises(InvalidRequest, match=r"backbone\.unfold=false"):
            load_starting_model(str(tmp_path / "pack"), spec.model_copy(update=change))


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_pack_that_already_mirrors_is_not_mirrored_again(mirrored, tmp_path):
    backbone = build_backbone(BackboneSpec(size=16, widths=(8,), blocks=(0,)))
    pack_of(tmp_path / "pack", export_onnx(Mirrored(backbone) if mirrored else backbone, 16))
    recipe, _ = starting_model(Recipe(pack=PackSpec(mirror=True)), str(tmp_path / "pack"), None)
    assert recipe.pack.mirror is not mirrored


MXNET_STYLE = graph(
    """{
    a = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, w)
    b = BatchNormalization <epsilon = 0.001, momentum = 0.9> (a, scale, shift, mean, positive_variance)
    c = PRelu(b, slopes)
    d = Conv <group = 4, pads = [2, 2, 2, 2], dilations = [2, 2]> (c, depthwise, shift)
    e = Add(c, d)
    f = Dropout(e)
    g = Flatten(f)
    y = Gemm <transB = 1, alpha = 0.5, beta = 2.0> (g, dense, bias)
    }""",
    opset=11,
    **dict.fromkeys(("scale", "shift", "mean", "positive_variance"), (4,)),
    w=(4, 3, 3, 3),
    slopes=(4, 1, 1),
    depthwise=(4, 1, 3, 3),
    dense=(8, 256),
    bias=(8,),
)
KERAS_STYLE = graph(
    """<float zero = {0}, float six = {6}, int64[2] plane = {2, 3}, int64[8] border = {0, 0, 1, 0, 0, 0, 0, 1}> {
    a = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, w)
    b = Clip(a, zero, six)
    c = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [0, 0, 1, 1]> (a)
    padded = Pad(b, border)
    d = AveragePool <kernel_shape = [3, 3], strides = [2, 2]> (padded)
    e = Concat <axis = 1> (c, d)
    mean = ReduceMean(e, plane)
    gate = HardSigmoid(mean)
    f = Mul(e, gate)
    g = Transpose <perm = [0, 2, 3, 1]> (f)
    h = Flatten(g)
    i = MatMul(h, dense)
    j = Sub(bias, i)
    y = LpNormalization(j)
    }""",
    w=(4, 3, 3, 3),
    dense=(128, 8),
    bias=(8,),
)
TORCH_STYLE = graph(
    """<int64[1] first = {0}, int64[1] rest = {-1}, int64[1] one = {1}, float tiny = {0.000001}> {
    a = Conv(x, w)
    b = LeakyRelu <alpha = 0.2> (a)
    c = HardSwish(b)
    d = GlobalAveragePool(c)
    shape = Shape(d)
    batch = Gather(shape, first)
    flat = Concat <axis = 0> (batch, rest)
    e = Reshape(d, flat)
    length = ReduceL2(e, one)
    safe = Clip(length, tiny)
    wide = Shape(e)
    lengths = Expand(safe, wide)
    y = Div(e, lengths)
    }""",
    w=(8, 3, 3, 3),
)
# Before operator set 13 the axes were attributes.
OLD_TORCH_STYLE = graph(
    """<int64 first = {0}, int64 rest = {-1}> {
    a = Conv(x, w)
    b = GlobalAveragePool(a)
    c = Squeeze <axes = [2, 3]> (b)
    d = Unsqueeze <axes = [1]> (c)
    shape = Shape(d)
    count = Gather(shape, first)
    batch = Unsqueeze <axes = [0]> (count)
    others = Unsqueeze <axes = [0]> (rest)
    flat = Concat <axis = 0> (batch, others)
    y = Reshape(d, flat)
    }""",
    opset=11,
    w=(8, 3, 3, 3),
)
STYLES = {"mxnet": MXNET_STYLE, "keras": KERAS_STYLE, "torch": TORCH_STYLE, "old torch": OLD_TORCH_STYLE}


@pytest.mark.parametrize("model", STYLES.values(), ids=STYLES)
@pytest.mark.slow
def test_an_imported_model_starts_with_its_own_embeddings_whatever_its_preprocessing(model, tmp_path, samples):
    pack = pack_of(tmp_path / "pack", model, FOREIGN)
    start = load_starting_model(str(tmp_path / "pack"), BackboneSpec())
    assert_gives_the_embeddings_of(pack, start.backbone, samples)

    # Its export is a pack like any other, so it can be fine-tuned in turn.
    pack_of(tmp_path / "again", export_onnx(start.backbone, 16))
    assert_gives_the_embeddings_of(pack, load_starting_model(str(tmp_path / "again"), BackboneSpec()).backbone, samples)
    assert_every_parameter_trains(start)


def test_a_pack_trains_with_the_dropout_that_was_asked_for(tmp_path, samples):
    pack = pack_of(tmp_path / "pack", MXNET_STYLE)
    start, images = load_starting_model(str(tmp_path / "pack"), BackboneSpec(dropout=0.5)), torch.rand(4, 3, 16, 16)
    assert_gives_the_embeddings_of(pack, start.backbone, samples)
    for backbone in (start.backbone.train(), build_backbone(start.spec, start.graph)):
        assert not torch.equal(backbone(images), backbone(images))


def test_slopes_train_and_batchnorm_keeps_its_pace():
    net = ConvertedNet(MXNET_STYLE, 16)
    torch.manual_seed(0)
    net.eval()(50 * torch.randn(4, 3, 16, 16)).square().sum().backward()
    (prelu,) = (layer for layer in net.layers if isinstance(layer, nn.PReLU))
    (norm,) = (layer for layer in net.layers if isinstance(layer, nn.BatchNorm2d))
    assert prelu.weight.grad.abs().min() > 0
    assert (norm.momentum, norm.eps) == pytest.approx((0.1, 0.001))


@pytest.mark.parametrize(
    ("step", "named"),
    [("b = Erf(a)", "operator Erf,"), ("b = PRelu(a, a)", "operator PRelu with a setting or weight that depends")],
)
def test_an_operator_that_cannot_be_trained_is_named(step, named, tmp_path):
    pack_of(tmp_path / "pack", graph(f"{{ a = Conv(x, w) {step} y = Flatten(b) }}", w=(8, 3, 16, 16)))
    with pytest.raises(InvalidRequest, match=named):
        load_starting_model(str(tmp_path / "pack"), BackboneSpec())


def test_a_conversion_that_computes_something_else_is_refused(tmp_path):
    # Slopes along the height, where PyTorch has one for each channel.
    model = graph(
        "{ a = Conv(x, w) b = PRelu(a, slopes) c = Flatten(b) y = MatMul(c, dense) }",
        w=(14, 3, 3, 3),
        slopes=(14, 1),
        dense=(14**3, 8),
    )
    pack_of(tmp_path / "pack", model)
    with pytest.raises(InvalidRequest, match="other embeddings"):
        load_starting_model(str(tmp_path / "pack"), BackboneSpec())


@pytest.mark.parametrize("converted", [False, True])
def test_a_run_or_its_checkpoint_gives_its_weights(converted, tmp_path):
    spec = BackboneSpec(name="onnx" if converted else "small", size=16, dimension=8, widths=(4, 8), blocks=(0, 1))
    source = MXNET_STYLE if converted else None
    weights = {name: tensor + 1 for name, tensor in build_backbone(spec, source).state_dict().items()}
    recipe = Recipe(backbone=spec, pack=PackSpec(licence="Ours"))
    Checkpoint(recipe, source, weights, {}, 3, "data", None).write(tmp_path / "checkpoint.pt")
    for path in (tmp_path, tmp_path / "checkpoint.pt"):
        start = load_starting_model(str(path), BackboneSpec(name="iresnet50"))
        assert (start.spec, start.graph, start.licence) == (spec, source, "Ours")
        torch.testing.assert_close(start.backbone.state_dict(), weights)


@pytest.mark.parametrize(
    ("name", "wrap"),
    [
        ("iresnet18", lambda weights: weights),
        ("mobilefacenet", lambda weights: {f"module.{key}": value for key, value in weights.items()}),
        ("mobilefacenet", lambda weights: {"epoch": 3, "state_dict_backbone": weights}),
    ],
)
def test_a_state_dict_names_its_own_architecture(name, wrap, tmp_path):
    spec = BackboneSpec(name=name, dimension=24, dropout=0.1)
    weights = build_backbone(spec).state_dict()
    torch.save(wrap(weights), tmp_path / "backbone.pth")
    start = load_starting_model(str(tmp_path / "backbone.pth"), BackboneSpec(size=56, dropout=0.1))
    assert start.spec == spec
    assert all(torch.equal(tensor, weights[key]) for key, tensor in start.backbone.state_dict().items())


def test_other_files_are_refused_with_the_cure_and_run_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").mkdir, ()

    torch.save({"fc.weight": Trap()}, tmp_path / "trap.pt")
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "other.pt")
    (tmp_path / "empty.pt").touch()
    (tmp_path / "model.onnx").write_bytes(MXNET_STYLE)
    cures = {"trap.pt": "no code", "other.pt": "r50", "empty.pt": "damaged", "model.onnx": "models import"}
    for name, cure in cures.items():
        with pytest.raises(InvalidRequest, match=cure):
            load_starting_model(str(tmp_path / name), BackboneSpec())
    assert not (tmp_path / "ran").exists()
    with pytest.raises(NotFound, match="sface"):
        load_starting_model("sfcae", BackboneSpec())


def test_a_checkpoint_can_describe_any_pack():
    ours, given, manifest = (kind.model_json_schema()["properties"] for kind in (BackboneSpec, Preprocessing, Manifest))
    for limit in ("minimum", "maximum"):
        assert (ours["size"][limit], ours["dimension"][limit]) == (given["size"][limit], manifest["dimension"][limit])
