import json
import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.helper import make_node
from typer.testing import CliRunner

from tests.conftest import SHARED, require
from tests.models.tiny_packs import DIMENSION, FACES, MATRIX, SIZE, VECTORS, linear, run
from virtface_models.engine import FaceEngine
from virtface_models.errors import InvalidPack, InvalidRequest
from virtface_models.packs.catalog import SFACE, YUNET, load_pack
from virtface_models.packs.importing import import_onnx
from virtface_service.cli import app

EXPORTS = {
    "free batch": linear(),
    "batch of one": linear(1),
    "batch of four": linear(4),
    "batch woven into a reshape": linear(
        2,
        before=[make_node("Reshape", ["in", "planes"], ["x"])],
        constants={"planes": [6, SIZE, SIZE]},
    ),
    "free axis that only takes one": linear(constants={"flat": [1, -1]}),
    "channels last": linear(
        before=[make_node("Transpose", ["in"], ["x"], perm=[0, 3, 1, 2])], given=["n", SIZE, SIZE, 3]
    ),
    "float16 throughout": linear(kind=TensorProto.FLOAT16),
    "ends in a convolution's shape": linear(
        after=[make_node("Unsqueeze", ["y", "axes"], ["out"])],
        constants={"axes": [2, 3]},
        result=["n", DIMENSION, 1, 1],
    ),
    "output of unstated size": linear(result=["n", "d"]),
}


def wrap(file, folder, **options):
    return import_onnx(file, folder, name="theirs", licence="Unknown", training_data="Unknown", **options)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "download").mkdir()
    return tmp_path / "download/model.onnx"


@pytest.mark.parametrize("export", EXPORTS)
def test_every_kind_of_export_gives_the_same_embeddings_in_the_engine(export, file, tmp_path):
    onnx.save(EXPORTS[export], file)
    pack = wrap(file, tmp_path / "pack")
    np.testing.assert_allclose(run(pack), VECTORS, atol=2e-3)
    crops = (FACES.transpose(0, 2, 3, 1) * 127.5 + 127.5).round().astype(np.uint8)
    served = FaceEngine(tmp_path / "pack", threads=1).embed_crops(crops)
    assert ((served * VECTORS).sum(axis=1) / np.linalg.norm(VECTORS, axis=1)).min() > 0.999


def test_an_operator_that_only_onnx_runtime_knows_is_served_by_it(file, tmp_path):
    after = [make_node("FastGelu", ["y"], ["bent"], domain="com.microsoft"), make_node("Det", ["eye"], ["one"])]
    model = linear(after=[*after, make_node("Mul", ["bent", "one"], ["out"])], constants={"eye": np.eye(2, dtype="f")})
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, file)
    expected = run(wrap(file, tmp_path / "pack"))
    engine = FaceEngine(tmp_path / "pack", threads=1)
    served = engine.embed_crops((FACES.transpose(0, 2, 3, 1) * 127.5 + 127.5).round().astype(np.uint8))
    assert engine.runtime.startswith("ONNX Runtime")
    assert ((served * expected).sum(axis=1) / np.linalg.norm(expected, axis=1)).min() > 0.999


def test_a_graph_that_centres_its_pixels_is_not_centred_twice(file, tmp_path):
    before = [make_node("Sub", ["in", "middle"], ["centred"]), make_node("Mul", ["centred", "scale"], ["x"])]
    onnx.save(linear(before=before, constants={"middle": np.float32(127.5), "scale": np.float32(1 / 128)}), file)
    given = wrap(file, tmp_path / "pack").manifest.input
    assert (given.mean, given.std) == ((0, 0, 0), (1, 1, 1))


def test_importing_the_sface_file_gives_the_sface_space(with_sface, weights_dir, tmp_path):
    assert wrap(weights_dir / SFACE.name, tmp_path / "pack").id == load_pack("sface").id


def test_a_detector_is_no_embedder(weights_dir, tmp_path):
    with pytest.raises(InvalidPack, match="no embedder"):
        wrap(weights_dir / YUNET.name, tmp_path / "pack")


def test_weights_beside_the_file_are_taken_in(file, tmp_path):
    onnx.save(linear(), file, save_as_external_data=True, location="model.data")
    pack = wrap(file, tmp_path / "pack")
    file.with_name("model.data").unlink()
    np.testing.assert_allclose(run(pack), VECTORS, atol=1e-5)
    with pytest.raises(InvalidPack, match="missing"):
        wrap(file, tmp_path / "second")


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_weights_outside_the_folder_are_not_read(file, tmp_path, way):
    (outside := tmp_path / "outside").write_bytes(MATRIX.tobytes())
    file.with_name("link").symlink_to(outside)
    model = linear()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value={"relative": "../outside", "absolute": str(outside)}.get(way, way))
    file.write_bytes(model.SerializeToString())
    with pytest.raises(InvalidPack, match="outside its own folder"):
        wrap(file, tmp_path / "pack")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not an ONNX model"),
        (pickle.dumps({"weights": [1.0]}), "not an ONNX model"),
        (linear().SerializeToString()[:5000], "not an ONNX model"),
        (linear(given=["n", 1, 48, 16]).SerializeToString(), "square colour images"),
        (linear(after=[make_node("NoSuchOperator", ["y"], ["z"])]).SerializeToString(), "cannot run"),
        (linear(constants={"matrix": MATRIX * np.nan}).SerializeToString(), "not finite"),
    ],
    ids=["empty", "pickle", "cut off", "grey", "unknown operator", "NaN"],
)
def test_what_cannot_serve_is_refused_and_nothing_is_written(file, tmp_path, data, message):
    file.write_bytes(data)
    with pytest.raises(InvalidPack, match=message):
        wrap(file, tmp_path / "pack")
    assert not (tmp_path / "pack").exists()


def test_the_command_takes_the_input_convention_and_asks_for_calibration(file, tmp_path):
    def models(*arguments):
        return CliRunner().invoke(app, ["models", *map(str, arguments)], catch_exceptions=False).stdout

    onnx.save(linear(given=["n", 3, "h", "w"]), file)
    flags = ["--out", tmp_path / "pack", "--size", SIZE, "--channels", "bgr", "--mean", "104,117,123"]
    with pytest.raises(InvalidRequest, match="one number or three"):
        models("import", file, *flags, "--std", "127,5")
    shown = json.loads(models("import", file, *flags, "--std", "1", "--json"))
    assert shown["input"] == {"size": SIZE, "channels": "BGR", "mean": [104, 117, 123], "std": [1, 1, 1]}
    assert "virtface calibrate" in models("show", tmp_path / "pack")


@pytest.mark.parametrize("name", ["spatial-0", "flat-slope"])
def test_mxnets_exports_import_as_what_they_mean(name, tmp_path):
    require((cases := SHARED / "cases/models").is_dir(), "needs the models in ../shared/cases")
    control, found = (wrap(cases / f"{each}.onnx", tmp_path / each) for each in ("control", name))
    faces = np.random.default_rng(0).uniform(0, 255, (3, 3, 112, 112)).astype(np.float32)
    assert found.manifest.input == control.manifest.input
    np.testing.assert_allclose(run(found, faces), run(control, faces), atol=1e-5)
