import shutil
import zipfile

import pytest

from tests.models.packs.test_hub import hub  # noqa: F401
from tests.models.tiny_packs import tiny_pack
from virtface_models.errors import InvalidPack, InvalidRequest, Unavailable
from virtface_models.packs.catalog import load_pack
from virtface_models.packs.sharing import from_hub, write_zip


@pytest.fixture
def pack(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tiny_pack(tmp_path / "pack")


def test_a_file_managers_zip_opens_and_a_damaged_copy_is_unpacked_again(pack, tmp_path):
    with zipfile.ZipFile(path := shutil.make_archive(tmp_path / "mine", "zip", tmp_path, "pack"), "a") as archive:
        archive.writestr("__MACOSX/pack/._manifest.json", "junk")
    load_pack(path).weights.write_bytes(b"damaged")
    assert load_pack(path).graph() == pack.graph()
    for taken in (tmp_path / "mine.zip", tmp_path / "mine.tar"):
        with pytest.raises(InvalidRequest, match="does not exist yet"):
            write_zip(pack, taken)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"embedder.onnx": b"other weights"}, r"mine\.zip.embedder\.onnx does not have the hash"),
        ({}, "holds embedder.onnx 0 times"),
        ({"older/manifest.json": b"{}"}, "holds manifest.json 2 times"),
        (None, "cannot be unpacked"),
    ],
)
def test_a_bad_zip_is_refused_with_its_cause_and_nothing_is_kept(pack, tmp_path, members, cause):
    with zipfile.ZipFile(path := tmp_path / "mine.zip", "w") as archive:
        for name, data in {"manifest.json": pack.manifest.model_dump_json(), **(members or {})}.items():
            archive.writestr(name, data)
    if members is None:
        path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InvalidPack, match=cause):
        load_pack(path)
    assert list(tmp_path.glob("cache/virtface/packs/*")) == []


def test_the_hub_is_asked_for_a_pack_once_until_it_is_pulled(pack, hub):  # noqa: F811
    with pytest.raises(InvalidRequest, match="models import"):
        load_pack("hf://someone/mine/model.onnx")
    with pytest.raises(Unavailable, match="Check the address"):
        load_pack("hf://someone/mine@v1")
    hub.files |= {file.name: file.read_bytes() for file in pack.weights.parent.iterdir()}
    assert load_pack("hf://someone/mine@v1").manifest == pack.manifest
    assert hub.requests[-2][0] == "/someone/mine/resolve/v1/embedder.onnx"
    hub.files["manifest.json"] = pack.manifest.model_copy(update={"name": "newer"}).model_dump_json().encode()
    assert load_pack("hf://someone/mine@v1").name == "tiny"
    assert from_hub("hf://someone/mine@v1", anew=True).name == load_pack("hf://someone/mine@v1").name == "newer"
