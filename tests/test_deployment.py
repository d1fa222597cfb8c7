"""The Dockerfile's own scripts and the Kubernetes manifest, as far as they can be tried without a container engine."""

import json
import os
import re
import subprocess
from pathlib import Path
from unittest.mock import patch

import kubernetes_validate
import pytest
import yaml

from virtface_service.settings import Settings

ROOT = Path(__file__).resolve().parents[1]
DOCKERFILE = (ROOT / "Dockerfile").read_text(encoding="utf-8").replace("\\\n", "")
MANIFEST = ROOT / "deploy/kubernetes.yaml"


def build_step(option, value, folder, status=0):
    """Runs the `case` of a build option, with a `virtface` that prints its words."""
    step = re.search(rf'case "\${option}" in.*?esac', DOCKERFILE)[0]
    script = f'virtface() {{ echo "$@"; return {status}; }}; {step}'
    return subprocess.run(["sh", "-c", script], cwd=folder, env=os.environ | {option: value}, capture_output=True)


@pytest.mark.parametrize(("value", "status", "left"), [("yes", 0, 4), ("no", 0, 2), ("false", 1, 4)])
def test_an_image_can_leave_out_every_non_commercial_pack(value, status, left, tmp_path):
    packs, names = tmp_path / "models/virtface_models/packs", ["other", "sface", "virtface-s1", "virtface-s9"]
    for name in names:
        (packs / name).mkdir(parents=True)
    assert build_step("BUNDLED_PACK", value, tmp_path).returncode == status
    assert sorted(path.name for path in packs.iterdir()) == names[:left]


def test_every_pack_with_weights_is_one_that_the_image_can_leave_out():
    packs = ROOT / "models/virtface_models/packs"
    assert set(packs.glob("*/*.onnx")) == set(packs.glob("virtface-s*/*.onnx")) != set()


@pytest.mark.parametrize(
    ("value", "status", "ran"), [("yes", 0, b"models pull liveness\n"), ("no", 0, b""), ("", 1, b"")]
)
def test_an_image_can_hold_the_liveness_nets(value, status, ran, tmp_path):
    done = build_step("LIVENESS", value, tmp_path)
    assert (done.returncode, done.stdout) == (status, ran)


@pytest.mark.parametrize(("value", "pulled", "status"), [("yes", 0, 0), ("yes", 2, 1), ("no", 2, 0), ("", 0, 1)])
def test_an_image_without_sface_must_be_asked_for(value, pulled, status, tmp_path):
    assert build_step("SFACE", value, tmp_path, pulled).returncode == status


@pytest.mark.parametrize("port", ["8000", "9001", "", "tcp://10.96.0.7:80"])
@pytest.mark.parametrize("status", [200, 503])
def test_the_health_check_asks_where_the_service_listens(port, status, monkeypatch):
    monkeypatch.setenv("VIRTFACE_PORT", port)
    script = json.loads(re.search(r"HEALTHCHECK .* CMD (\[.*\])", DOCKERFILE)[1])[-1]
    with patch("http.client.HTTPConnection") as connection:
        connection.return_value.getresponse.return_value.status = status
        with pytest.raises(SystemExit) as stopped:
            exec(script, {})
    assert connection.call_args.args == ("127.0.0.1", Settings().port)
    connection.return_value.request.assert_called_once_with("GET", "/readyz")
    assert bool(stopped.value.code) == (status != 200)


def test_the_manifest_fits_the_kubernetes_schema():
    documents = list(yaml.safe_load_all(MANIFEST.read_bytes()))
    version = kubernetes_validate.latest_version()
    assert len(documents) == 3
    for document in documents:
        kubernetes_validate.validate(document, version, strict=True)
    documents[0]["spec"]["template"]["spec"]["containers"][0]["readynessProbe"] = {}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(documents[0], version, strict=True)


def test_the_manifest_agrees_with_the_image_and_the_service():
    pod = next(yaml.safe_load_all(MANIFEST.read_bytes()))["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    given = {one["name"].removeprefix("VIRTFACE_").lower(): one.get("value") for one in container["env"]}
    assert given.keys() <= Settings.model_fields.keys()
    settings = Settings(**given)
    assert container["ports"][0]["containerPort"] == settings.port
    pause = float(container["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["terminationGracePeriodSeconds"] >= pause + settings.timeout + 5
    assert f"USER {pod['securityContext']['runAsUser']}:{pod['securityContext']['runAsGroup']}\n" in DOCKERFILE
    assert f"VIRTFACE_DATA_DIR={container['volumeMounts'][0]['mountPath']} " in DOCKERFILE
