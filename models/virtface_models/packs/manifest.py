"""What a pack says about its weights: `manifest.json`."""

import hashlib
import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from virtface_models.errors import InvalidPack
from virtface_models.packs.curves import CAUTIOUS, Calibration, Frozen, PairCurves
from virtface_models.packs.regions import Regions

FORMAT_VERSION = 1
_MOST_BYTES = 64 << 20
# The ids of the calibrations that releases up to 0.2.0 shipped, with those of their packs.
_WITHOUT_MARGIN = {
    "e4306bb3bcd2": "baad49dedeabe6d0",
    "cc3bf4cf3c0e": "6e2ef2688c2df7b8",
    "98ae369808c6": "7ec16e534e932367",
}

_Spread = Annotated[float, Field(gt=0)]


class Preprocessing(BaseModel):
    """The embedder takes N × 3 × size × size values of (pixel - mean) / std, with pixels from 0 to 255."""

    # An unknown field here would change the embeddings, so it cannot be passed over like those elsewhere.
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    size: int = Field(ge=8, le=1024)
    channels: Literal["RGB", "BGR"]
    mean: tuple[float, float, float]
    std: tuple[_Spread, _Spread, _Spread]


class FineTuning(Frozen):
    """How the pack did against the one that it started from, on held-out people."""

    helped: bool | None
    """None where the interval spans no change."""
    verdict: str


class Manifest(Frozen):
    format_version: int = Field(ge=1, le=FORMAT_VERSION)
    name: str = Field(min_length=1, max_length=200)
    description: str = ""
    input: Preprocessing
    dimension: int = Field(ge=2, le=8192)
    files: dict[Literal["embedder.onnx"], Annotated[str, Field(pattern="^[0-9a-f]{64}$")]] = Field(min_length=1)
    """SHA-256 by file name. The name is fixed, so a manifest cannot point outside its folder."""
    licence: str
    training_data: str
    accuracy: dict[str, float] = Field(default_factory=dict)
    calibration: Calibration | None = None
    # Left out when absent: a stored pack is known by its manifest's hash, which must stay for older packs.
    pair_curves: PairCurves | None = Field(None, exclude_if=lambda curves: curves is None)
    regions: Regions | None = Field(None, exclude_if=lambda regions: regions is None)
    fine_tuning: FineTuning | None = Field(None, exclude_if=lambda result: result is None)
    recipe: dict[str, Any] | None = Field(None, exclude_if=lambda recipe: recipe is None)
    trained_on: str = Field("", pattern="^([0-9a-f]{8})*$", repr=False, exclude_if=lambda hashes: not hashes)
    """For each person whom the weights saw, the first eight digits of the SHA-256 of their folder's name."""

    def has_seen(self, people: Iterable[str]) -> set[str]:
        seen = {self.trained_on[start : start + 8] for start in range(0, len(self.trained_on), 8)}
        return {name for name in set(people) if name_hash(name)[:4].hex() in seen}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.regions and len(self.regions.centres[0]) != self.dimension:
            raise ValueError("the regions' centres must have the pack's dimension")
        return self

    def current(self) -> Self:
        """With what ships now in place of what an earlier release shipped or lacked. A user's measurements stay."""
        shipped = _shipped()
        same, calibration = shipped.get(self.pack_id()), self.calibration
        if calibration and (successor := shipped.get(_WITHOUT_MARGIN.get(calibration.id, ""))):
            calibration = successor.calibration
        sources = [each for each in (CAUTIOUS, same and same.pair_curves, self.pair_curves) if each]
        curves = {defect: curve for each in sources for defect, curve in each.curves.items()}
        pair_curves = PairCurves(people=sources[-1].people, curves=curves)
        regions = self.regions or (same and same.regions)
        return self.model_copy(update={"calibration": calibration, "pair_curves": pair_curves, "regions": regions})

    def pack_id(self) -> str:
        """Names the embedding space: the weights and what is fed to them. Stored galleries depend on this formula."""
        space = [self.files["embedder.onnx"], self.input.size, self.input.channels, self.input.mean, self.input.std]
        return hashlib.sha256(json.dumps(space).encode()).hexdigest()[:16]

    @classmethod
    def read(cls, path: Path) -> Self:
        if path.stat().st_size > _MOST_BYTES:
            raise InvalidPack(f"{path} is over {_MOST_BYTES >> 20} MiB, so it is no pack's manifest.")
        try:
            fields = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise InvalidPack(f"{path} is not JSON ({error}). Copy or export the pack again.") from None
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InvalidPack(
                f"{path} has format {version}, and this virtface reads up to {FORMAT_VERSION}. Upgrade virtface."
            )
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise InvalidPack(f"{path} is damaged: {first_problem(error)}. Copy or export the pack again.") from None


def name_hash(person: str) -> bytes:
    return hashlib.sha256(person.encode(errors="surrogatepass")).digest()


@cache
def _shipped() -> dict[str, Manifest]:
    return {each.pack_id(): each for each in map(Manifest.read, Path(__file__).parent.glob("*/manifest.json"))}


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc'])) or 'top level'}: {problem['msg']}"
