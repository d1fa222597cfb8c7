"""The packs that have a name, and which one is used when none is asked for."""

import logging
from pathlib import Path

from virtface_models.errors import NotFound, Unavailable
from virtface_models.packs.hub import HubFile
from virtface_models.packs.pack import MANIFEST, Manifest, Pack
from virtface_models.packs.sharing import from_hub, from_zip

DEFAULT = "sface"
BUNDLED = "virtface-s2"
ALL_BUNDLED = (BUNDLED, "virtface-s1")
NAMED = (DEFAULT, *ALL_BUNDLED)

SFACE = HubFile(
    "opencv/face_recognition_sface",
    "face_recognition_sface_2021dec_int8bq.onnx",
    "fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee",
    10_667_852,
    revision="3d7082438a6e4551e840c9b2bb60b71e8da4b524",
)
YUNET = HubFile(
    "opencv/face_detection_yunet",
    "face_detection_yunet_2023mar.onnx",
    "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
    232_589,
    revision="3cc26e7f1014a5ee5d74a42acee58bafc9d0a310",
)

PACKS_FOLDER = Path(__file__).parent
_log = logging.getLogger("virtface.models")


def load_pack(model: str | Path | Pack) -> Pack:
    """By name, folder, zip or address. A name wins over a folder (write `./sface`), and never falls back."""
    if isinstance(model, Pack):
        return model
    if model == DEFAULT:
        return Pack(named_manifest(DEFAULT), SFACE.fetch())
    if isinstance(model, str) and model in NAMED:
        return Pack.load(_folder(model))
    if isinstance(model, str) and model.startswith("hf://"):
        return from_hub(model)
    path = Path(model).expanduser()
    if model and path.is_dir():
        return Pack.load(path)
    if path.suffix.lower() == ".zip" and path.is_file():
        return from_zip(path)
    if path.suffix.lower() == ".onnx":
        cure = "Make one of it with `virtface models import`."
    else:
        cure = f"Give {', '.join(NAMED)}, a pack's folder or zip, or hf://OWNER/REPO."
    raise NotFound(f"{str(model)!r} is not a model pack. {cure}")


def default_pack() -> tuple[Pack, str | None]:
    """`sface`; or, where it cannot be downloaded, the bundled pack with a notice that says so."""
    try:
        return load_pack(DEFAULT), None
    except Unavailable as error:
        if BUNDLED not in pack_names():
            raise
        pack = load_pack(BUNDLED)
        notice = f"{bundled_notice(pack)} {error.detail}"
        _log.warning(notice)
        return pack, notice


def bundled_notice(pack: Pack) -> str:
    """What someone who did not choose the bundled pack needs to know about it."""
    own, other = (manifest.accuracy.get("lfw") for manifest in (pack.manifest, named_manifest(DEFAULT)))
    figures = f" ({own:.1%} against {other:.1%} on a recompressed copy of LFW)" if own and other else ""
    return (
        f"Using the bundled {pack.name} in place of {DEFAULT}. It is less accurate{figures}, "
        "and its weights are for non-commercial research only."
    )


def is_as_shipped(pack: Pack) -> bool:
    """Whether it is a named pack whose curves are ours. Every release has given them the same `source`."""
    if pack.name not in pack_names() or pack.calibration is None:
        return False
    shipped = named_manifest(pack.name).calibration
    return shipped is not None and pack.calibration.source == shipped.source


def named_manifest(name: str) -> Manifest:
    """Needs neither the weights nor the network."""
    return Manifest.read(_folder(name) / MANIFEST)


def pack_names() -> list[str]:
    """An installation for commercial use may be built without the bundled pack."""
    return [name for name in NAMED if (PACKS_FOLDER / name / MANIFEST).is_file()]


def _folder(name: str) -> Path:
    if name not in pack_names():
        raise NotFound(f"This installation was built without {name}. Give {DEFAULT} or a pack's folder.")
    return PACKS_FOLDER / name


def detector_file() -> Path | None:
    """The YuNet file, or None where it is neither here nor to be had from the hub in a few seconds."""
    try:
        return YUNET.fetch()
    except Unavailable as error:
        _log.info(error.detail)
        return None
