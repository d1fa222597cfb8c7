import json
import os

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models.tiny_packs import DIMENSION, INPUT, MATRIX, VECTORS, clustered, linear, run, tiny_pack
from virtface_models.errors import InvalidPack, InvalidRequest, NotFound
from virtface_models.evaluation.calibrate import measure_calibration
from virtface_models.packs import graphs
from virtface_models.packs.catalog import SFACE, load_pack, named_manifest
from virtface_models.packs.pack import Pack


@pytest.fixture
def pack(tmp_path):
    return tiny_pack(tmp_path / "pack", calibration=measure_calibration(*clustered(20, 4), source="made up"))


def edit(pack, **changes):
    path = pack.weights.with_name("manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return path.parent


def test_a_written_pack_loads_and_runs(pack):
    loaded = Pack.load(pack.weights.parent)
    assert loaded == pack
    assert (loaded.dimension, loaded.calibration.id) == (DIMENSION, pack.calibration.id)
    np.testing.assert_allclose(run(loaded), VECTORS, atol=1e-5)


def test_the_id_follows_weights_and_preprocessing_only(pack, tmp_path):
    other_curve = measure_calibration(*clustered(20, 4, seed=1), source="other")
    again = pack.remeasured(tmp_path / "again", calibration=other_curve, accuracy={"lfw": 0.5}, name="new")
    assert Pack.load(tmp_path / "again").id == pack.id == pack.copy_to(tmp_path / "copy").id
    assert again.calibration.id != pack.calibration.id

    changes = [{"channels": "BGR"}, {"mean": (0.0, 0.0, 0.0)}, {"std": (1.0, 1.0, 1.0)}]
    others = [tiny_pack(tmp_path / str(n), input=INPUT.model_copy(update=c)) for n, c in enumerate(changes)]
    others.append(tiny_pack(tmp_path / "weights", linear(constants={"matrix": -MATRIX})))
    assert len({pack.id, *(other.id for other in others)}) == 5


def test_the_id_of_sface_never_changes():
    """Every stored gallery is pinned to it."""
    manifest = named_manifest("sface")
    assert manifest.pack_id() == "baad49dedeabe6d0"
    assert manifest.files == {"embedder.onnx": SFACE.sha256}


def test_half_storage_halves_the_file_and_runs_as_float32(pack, tmp_path):
    half = tiny_pack(tmp_path / "half", half=True)
    assert half.weights.stat().st_size < 0.52 * pack.weights.stat().st_size
    onnx.checker.check_model(half.weights, full_check=True)
    widened = onnx.load_from_string(half.graph()).graph
    assert [node.op_type for node in widened.node] == ["Reshape", "MatMul"]
    assert onnx.TensorProto.FLOAT16 not in {tensor.data_type for tensor in widened.initializer}
    np.testing.assert_allclose(run(half), VECTORS, atol=2e-3)


@pytest.mark.parametrize("scale", [1e7, 1e-7])
def test_half_storage_keeps_what_float16_cannot_hold(tmp_path, scale):
    half = tiny_pack(tmp_path / "half", linear(constants={"matrix": MATRIX * np.float32(scale)}), half=True)
    np.testing.assert_allclose(run(half) / scale, VECTORS, atol=1e-5)


def test_a_pack_is_never_overwritten_but_an_empty_folder_is_filled(pack, tmp_path):
    with pytest.raises(InvalidRequest, match="already exists"):
        tiny_pack(pack.weights.parent, name="other")
    assert Pack.load(pack.weights.parent).name == "tiny"
    (empty := tmp_path / "empty").mkdir()
    inode = empty.stat().st_ino
    pack.copy_to(empty)
    assert sorted(path.name for path in empty.iterdir()) == ["embedder.onnx", "manifest.json"]
    assert empty.stat().st_ino == inode


def test_a_failed_write_leaves_nothing(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        tiny_pack(tmp_path / "pack")
    assert list(tmp_path.iterdir()) == []


def test_changed_weights_are_refused_even_after_loading(pack):
    pack.weights.write_bytes(linear(constants={"matrix": -MATRIX}).SerializeToString())
    for use in (lambda: Pack.load(pack.weights.parent), pack.graph):
        with pytest.raises(InvalidPack, match="hash"):
            use()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2, "input": "of a new kind"}, "Upgrade virtface"),
        ({"files": {"../embedder.onnx": "0" * 64}}, "files"),
        ({"files": {}}, "files"),
        ({"input": INPUT.model_dump() | {"std": [0, 1, 1]}}, "input.std"),
        ({"input": INPUT.model_dump() | {"flip": True}}, "input.flip"),
        ({"accuracy": {"lfw": float("nan")}}, "accuracy"),
        ({"dimension": 13}, "manifest says"),
        ({"input": INPUT.model_dump() | {"size": 112}}, "manifest says"),
    ],
)
def test_a_wrong_manifest_is_refused(pack, changes, message):
    with pytest.raises(InvalidPack, match=message):
        Pack.load(edit(pack, **changes)).graph()


def test_a_curve_that_rises_is_refused(pack):
    curve = {"scores": [-1, 0.2, 0.4], "rates": [1, 0.01, 0.1]}
    with pytest.raises(InvalidPack, match="false-match rate must"):
        Pack.load(edit(pack, calibration=pack.calibration.model_dump() | {"false_matches": curve}))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_saved_by_a_windows_editor_loads(pack, encoding):
    path = pack.weights.with_name("manifest.json")
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert Pack.load(path.parent) == pack


@pytest.mark.parametrize("hidden_in", ["initializer", "attribute"])
def test_a_pack_reads_no_other_file(tmp_path, hidden_in):
    model = linear()
    tensor = model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(tensor, "../secret")
    if hidden_in == "attribute":
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["matrix"], value=tensor))
        del model.graph.initializer[0]
    with pytest.raises(InvalidPack, match="other files"):
        tiny_pack(tmp_path / "pack", model)


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [("sfase", NotFound, "Give sface"), ("", NotFound, "Give sface"), ("r50.onnx", NotFound, "models import")],
)
def test_what_is_no_pack_gets_the_cure(model, error, message):
    with pytest.raises(error, match=message):
        load_pack(model)


def test_sface_is_mended_without_changing_its_weights(with_sface):
    """Checked against ONNX's own reference for block dequantisation."""
    from onnx.reference import ReferenceEvaluator

    pack = load_pack("sface")
    mended, stored = onnx.load_from_string(pack.graph()).graph, onnx.load(pack.weights).graph
    assert [graphs.shape_of(value) for value in mended.input] == [[None, 3, 112, 112]]
    assert "DequantizeLinear" not in {node.op_type for node in mended.node}
    node = next(node for node in stored.node if node.output == ["conv_14_conv2d_weight_dequantized"])
    inputs = {t.name: onnx.numpy_helper.to_array(t) for t in stored.initializer if t.name in node.input}
    (wanted,) = ReferenceEvaluator(node, opsets={"": 21}).run(None, inputs)
    found = next(t for t in mended.initializer if t.name == "conv_14_conv2d_weight_reshaped")
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(found).reshape(wanted.shape), wanted)


@given(st.data())
def test_a_damaged_manifest_or_graph_gets_a_named_error(tmp_path_factory, data):
    def damaged(original):
        start = data.draw(st.integers(0, min(len(original), 400)))
        return original[:start] + data.draw(st.binary(max_size=4)) + original[start + data.draw(st.integers(0, 4)) :]

    pack = tiny_pack(tmp_path_factory.mktemp("damaged"), linear(1))
    path = pack.weights.with_name("manifest.json")
    path.write_bytes(damaged(path.read_bytes()))
    for read in (lambda: Pack.load(path.parent).id, lambda: graphs.runnable(damaged(pack.weights.read_bytes()))):
        try:
            outcome = read()
        except InvalidPack as error:
            outcome = error.detail
        assert outcome
