"""The wheel, unpacked outside the checkout, with only its declared dependencies to import: so no torch."""

import ast
import json
import os
import re
import subprocess
import sys
import sysconfig
import zipfile
from importlib import metadata
from pathlib import Path

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.service.live import live_server

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = [ROOT / part / f"virtface_{part}" for part in ("models", "service", "training")]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        archive.extractall(folder / "unpacked")
    return folder / "unpacked"


@pytest.fixture(scope="module")
def project(wheel):
    return metadata.Distribution.at(next(wheel.glob("*.dist-info")))


@pytest.fixture(scope="module")
def environment(wheel, project, tmp_path_factory):
    """Variables under which this Python sees what `pip install` of the wheel would leave, and nothing else."""
    site = tmp_path_factory.mktemp("site")
    for name in {name for name, _ in needed_by(project)}:
        dependency = metadata.distribution(name)
        entries = {re.match(r'"?([^/,]*)', line)[1] for line in dependency.read_text("RECORD").splitlines()}
        for entry in entries - {"..", "__pycache__"}:
            if not (site / entry).exists():
                (site / entry).symlink_to(dependency.locate_file(entry))
    hidden = [sysconfig.get_path("purelib"), sysconfig.get_path("platlib"), *(str(p.parent) for p in PACKAGES)]
    (site / "sitecustomize.py").write_text(f"import sys\nsys.path[:] = [p for p in sys.path if p not in {hidden!r}]\n")
    return {"PYTHONPATH": f"{wheel}{os.pathsep}{site}"}


@pytest.fixture
def python(environment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: subprocess.run(
        [sys.executable, *words], env=os.environ | environment, capture_output=True, text=True, check=False
    )


@pytest.fixture
def virtface(project, python):
    (script,) = project.entry_points.select(group="console_scripts", name="virtface")
    return lambda *words: python("-c", f"import {script.module} as m; m.{script.attr}()", *words)


def needed_by(distribution, extra="", found=None):
    """(name, extra) of everything that pip would install for it."""
    found = set() if found is None else found
    for requirement in map(Requirement, distribution.requires or []):
        if not requirement.marker or requirement.marker.evaluate({"extra": extra}):
            for its_extra in ["", *requirement.extras]:
                if (key := (canonicalize_name(requirement.name), its_extra)) not in found:
                    found.add(key)
                    needed_by(metadata.distribution(requirement.name), its_extra, found)
    return found


def imports_of(package):
    for path in package.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.split(".")[0]


def test_the_wheel_holds_every_file_of_the_three_packages_and_nothing_else(wheel):
    def files(package):
        paths = (path.relative_to(package) for path in package.rglob("*") if path.is_file())
        return {path for path in paths if not any(part.startswith((".", "__pycache__")) for part in path.parts)}

    assert sorted(path.name for path in wheel.iterdir() if path.suffix != ".dist-info") == [p.name for p in PACKAGES]
    for package in PACKAGES:
        assert files(wheel / package.name) == files(package)
    for pattern in [
        "virtface_models/packs/sface/manifest.json",
        *(f"virtface_models/packs/{pack.name}/embedder.onnx" for pack in PACKAGES[0].glob("packs/virtface-s*")),
        "virtface_service/console/static/index.html",
        "virtface_service/store/migrations/**/*.py",
        "virtface_training/recipes/*.toml",
        "*.dist-info/licenses/WEIGHTS.md",
    ]:
        assert list(wheel.glob(pattern)), pattern


@pytest.fixture(scope="module")
def providers():
    return metadata.packages_distributions()


@pytest.mark.parametrize(
    ("package", "extras"),
    [("virtface_models", ["quantize"]), ("virtface_service", ["postgres", "video"]), ("virtface_training", ["train"])],
)
def test_every_import_is_a_declared_dependency(wheel, project, providers, package, extras):
    offered = {f"extra == '{extra}'" for extra in project.metadata.get_all("Provides-Extra") if extra not in extras}
    declared = {
        canonicalize_name(Requirement(line).name)
        for line in project.requires
        if not any(marker in line for marker in offered)
    }
    foreign = set(imports_of(wheel / package)) - sys.stdlib_module_names - {p.name for p in PACKAGES}
    assert [m for m in sorted(foreign) if not declared & set(map(canonicalize_name, providers.get(m, [m])))] == []


@pytest.mark.slow
def test_the_other_tests_here_see_the_wheel_and_no_torch(wheel, python):
    result = python("-c", "import virtface_service; print(virtface_service.__file__); import torch")
    assert Path(result.stdout.strip()).is_relative_to(wheel)
    assert "No module named 'torch'" in result.stderr


@pytest.mark.slow
def test_verify_runs_from_the_wheel(virtface, samples):
    result = virtface("verify", samples / "s1/1.png", samples / "s1/3.png", "--json")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["match"]


@pytest.mark.slow
def test_quantising_without_its_extra_names_the_extra(virtface, samples):
    result = virtface("models", "quantize", "virtface-s1", "--images", samples, "--out", "int8")
    assert result.returncode == 2
    assert "[quantize]" in result.stderr


@pytest.mark.slow
def test_training_without_its_extra_names_the_extra(virtface, samples):
    result = virtface("train", "smoke", "--data", samples, "--out", "run")
    assert result.returncode == 2
    assert "[train]" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.slow
def test_the_service_runs_from_the_wheel(environment, samples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with (
        live_server(tmp_path / "data", env=environment) as server,
        httpx.Client(base_url=server.url, timeout=60, trust_env=False) as http,
    ):
        for page in ("/", "/docs", "/openapi.json", "/metrics"):
            http.get(page).raise_for_status()
        http.put("/v1/galleries/staff").raise_for_status()
        http.post("/v1/galleries/staff/people/s1/faces", content=(samples / "s1/1.png").read_bytes()).raise_for_status()
        answer = http.post("/v1/galleries/staff/identify", content=(samples / "s1/3.png").read_bytes())
        assert answer.json()["faces"][0]["match"]["person"] == "s1"
