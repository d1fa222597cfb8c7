import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.conftest import require
from tests.models.conftest import engine_with
from virtface_models import FaceEngine
from virtface_models.errors import InvalidRequest, Unavailable
from virtface_models.labelled.bulk import each_result
from virtface_models.packs.catalog import load_pack
from virtface_models.pipeline.embed import Embedder, network_input
from virtface_models.runtime.onnx_runtime import OnnxRuntimeNetwork

YUNET_FILE = "face_detection_yunet_2023mar.onnx"


def python(script, *arguments):
    return subprocess.check_output([sys.executable, "-c", script, *arguments], text=True).strip()


def test_the_chosen_precision_stays_close_to_float32(engine, orl):
    crops = [Image.fromarray(engine.face(orl(person)).crop) for person in range(1, 21)]
    embedder = Embedder(engine.pack, device="cpu", threads=1, exact=True)
    exact = embedder(crops)
    other_runtime = OnnxRuntimeNetwork(engine.pack.graph())(network_input(crops, engine.pack.manifest.input))
    assert (engine.embed_crops(np.array(crops)) * exact).sum(axis=1).min() >= 0.998
    assert ((other_runtime * exact).sum(axis=1) / np.linalg.norm(other_runtime, axis=1)).min() >= 0.9999


def test_both_detectors_give_nearly_one_crop(sface, bundled, orl):
    assert (sface.detector, bundled.detector) == ("yunet", "yuface")
    for person in range(1, 11):
        assert sface.face(orl(person)).embedding @ sface.embed_crops(bundled.face(orl(person)).crop[None])[0] > 0.9


@pytest.mark.parametrize("model", ["sface", "virtface-s1"], ids=["too large to copy", "a copy for each"])
@pytest.mark.usefixtures("with_sface")
def test_callers_at_once_each_get_their_own_embedding(model):
    pack, given = load_pack(model), (0, 255) if model == "sface" else (-1, 1)
    embedder, size = Embedder(pack, device="cpu", threads=3, exact=True), pack.manifest.input.size
    faces = np.random.default_rng(0).uniform(*given, (24, 1, 3, size, size)).astype(np.float32)
    found = np.concatenate([features for _, features in each_result(embedder.network, faces, threads=6)])
    np.testing.assert_allclose(found, np.concatenate([*map(OnnxRuntimeNetwork(pack.graph()), faces)]), atol=2e-3)


@pytest.mark.usefixtures("with_sface")
@pytest.mark.slow
def test_a_cpu_held_to_avx2_stays_on_openvino(monkeypatch):
    require(find_spec("openvino"), "needs OpenVINO")
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert python("import virtface_models as v; print(v.FaceEngine('sface', threads=1).runtime)") == "OpenVINO, float32"


def test_onnx_runtime_serves_alone(bundled, orl, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    alone = engine_with(None, "virtface-s1")
    assert alone.runtime == "ONNX Runtime, float32"
    assert alone.face(orl(1)).embedding @ bundled.face(orl(1)).embedding >= 0.998


@pytest.mark.usefixtures("bundled")
@pytest.mark.slow
def test_the_engine_loads_no_telemetry_and_no_torch(samples):
    script = """
import os, sys
sys.addaudithook(lambda event, _: event.startswith(("socket.connect", "socket.getaddr")) and os._exit(9))
from virtface_models import FaceEngine
FaceEngine("virtface-s1").face(sys.argv[1])
print([name for name, module in sys.modules.items() if module and name.startswith(("openvino_telemetry", "torch"))])
"""
    assert python(script, samples / "s1/1.png") == "[]"


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, virtface_models.errors; print({'numpy', 'PIL', 'pydantic'} & set(sys.modules))"
    assert python(script) == "set()"


def test_every_offered_name_is_there():
    import virtface_models

    assert all(getattr(virtface_models, name) for name in virtface_models.__all__)
    assert not hasattr(virtface_models, "anything_else")


def test_cuda_fails_clearly_and_never_falls_back(bundled, monkeypatch):
    OnnxRuntimeNetwork(bundled.pack.graph())
    onnxruntime = sys.modules["onnxruntime"]
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("CUDA may work here")
    with pytest.raises(Unavailable, match=r"no CUDA provider.*onnxruntime-gpu"):
        FaceEngine("virtface-s1", device="cuda")
    # As with the GPU package and no driver: the provider is listed, and the session starts without it.
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    with pytest.raises(Unavailable, match="--device cuda cannot run"):
        FaceEngine("virtface-s1", device="cuda")


def test_the_batched_path_of_a_gpu_gives_the_same_faces(sface, weights_dir, orl, monkeypatch):
    """Everything of --device cuda but the provider itself."""
    shapes = {}

    class OnTheCpu(OnnxRuntimeNetwork):
        def __init__(self, graph, cuda):
            super().__init__(graph)

        def __call__(self, batch):
            assert shapes.setdefault(self, batch.shape) == batch.shape, "a second shape would be planned anew"
            return super().__call__(batch)

    monkeypatch.setattr("virtface_models.runtime.OnnxRuntimeNetwork", OnTheCpu)
    batched = engine_with(weights_dir, "sface", device="cuda", threads=4)
    for image, face in each_result(batched.face, [orl(person) for person in range(1, 13)], threads=4):
        assert face.embedding @ sface.face(image).embedding >= 0.998
    assert {shape[1:] for shape in shapes.values()} == {(3, 112, 112)}, "the detector stays on the CPU"


def test_without_any_detector_the_error_says_where_to_put_one(monkeypatch):
    monkeypatch.setitem(sys.modules, "yuface", None)
    with pytest.raises(Unavailable, match=r"face_detection_yunet_2023mar\.onnx.*VIRTFACE_WEIGHTS_DIR"):
        FaceEngine("virtface-s1")


def test_yuface_is_never_loaded_on_a_cpu_that_it_would_crash(bundled, monkeypatch):
    read_text, old_cpu = Path.read_text, {"/proc/cpuinfo": "flags\t: fpu sse2 sse4_2 avx_vnni\n"}
    monkeypatch.setattr(Path, "read_text", lambda path, *a, **k: old_cpu.get(str(path)) or read_text(path, *a, **k))
    with pytest.raises(Unavailable, match=r"lacks the AVX2.*VIRTFACE_WEIGHTS_DIR"):
        FaceEngine("virtface-s1")


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.usefixtures("with_sface")
@pytest.mark.slow
def test_a_process_forks_and_exits_while_its_daemon_threads_embed(samples):
    script = """
import os, signal, sys, threading
from virtface_models import FaceEngine
engine = FaceEngine("sface", threads=2)
face, busy = engine.face(sys.argv[1]), threading.Barrier(4)
def embed_for_ever(work):
    busy.wait()
    while True:
        work()
for work in (lambda: engine.face(sys.argv[1]), *[lambda: engine.embed_crops([face.crop] * 2)] * 2):
    threading.Thread(target=embed_for_ever, args=[work], daemon=True).start()
busy.wait()
engine.face(sys.argv[1])
if not (child := os.fork()):
    signal.alarm(120)
    print(engine.face(sys.argv[1]).embedding @ face.embedding > 0.998, FaceEngine("virtface-s1").runtime)
    del engine
    sys.exit()
print(os.waitpid(child, 0)[1])
"""
    assert python(script, samples / "s1/1.png").splitlines() == ["True ONNX Runtime, float32", "0"]


@pytest.mark.parametrize("options", [{"device": "gpu"}, {"threads": 0}])
def test_a_wrong_option_is_refused(options):
    with pytest.raises(InvalidRequest):
        FaceEngine("virtface-s1", **options)
