"""What a training run does, as typed settings that are checked before any work starts."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from pydantic import model_validator as validator

Share = Annotated[float, Field(ge=0, le=1)]
IResNetName = Literal["iresnet18", "iresnet34", "iresnet50", "iresnet100"]
ResNetName = Literal["resnet18", "resnet34", "resnet50", "resnet101"]


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class DataSpec(Spec):
    aligned: bool | None = None
    holdout: Annotated[float, Field(gt=0, lt=1)] = 0.05
    max_holdout_people: Annotated[int, Field(ge=3)] = 1000
    max_people: Annotated[int, Field(ge=2)] | None = None
    min_photos: PositiveInt = 1
    pair_sets: tuple[str, ...] = ()


class BackboneSpec(Spec):
    name: Literal["small", "mobilefacenet", IResNetName, ResNetName, "onnx"] = "small"
    size: Annotated[int, Field(ge=8, le=1024)] = 112
    dimension: Annotated[int, Field(ge=2, le=8192)] = 128
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (32, 64, 128, 256)
    blocks: tuple[NonNegativeInt, ...] = (0, 1, 2, 1)
    window: Annotated[float, Field(ge=0.6, le=1)] = 1.0
    activation: Literal["relu", "silu"] = "relu"
    unfold: bool = False

    @validator(mode="after")
    def _one_count_for_each_stage(self) -> Self:
        if len(self.widths) != len(self.blocks):
            raise ValueError("widths and blocks need one entry for each stage, so give them the same length")
        return self


class HeadSpec(Spec):
    """The defaults are the paper's virtual softmax."""

    name: Literal["virtual", "softmax", "cosface", "arcface"] = "virtual"
    scale: PositiveFloat | None = None
    margin: Annotated[float, Field(ge=0, lt=1.5)] | None = None
    angle: Annotated[float, Field(ge=0, lt=90)] = 0.0
    virtual_weight: Share = 1.0
    clip: PositiveFloat | None = None
    sharded: bool = False
    sample_rate: Annotated[float, Field(gt=0, le=1)] = 1.0
    start: Literal["random", "means"] = "random"

    @validator(mode="after")
    def _options_suit_the_head(self) -> Self:
        if self.margin is not None and self.name == "softmax":
            raise ValueError("the softmax head has no margin: set margin=none, or choose virtual, cosface or arcface")
        if self.name != "virtual" and (self.angle or self.clip is not None or self.virtual_weight != 1):
            raise ValueError(
                "angle, clip and virtual_weight belong to the virtual head: set angle=0, clip=none and virtual_weight=1"
            )
        if self.sample_rate < 1 and not self.sharded:
            raise ValueError("sampling negative classes needs sharded = true")
        return self


class OptimizerSpec(Spec):
    name: Literal["muon", "adamw", "sgd"] = "muon"
    rate: PositiveFloat = 0.02
    decay: NonNegativeFloat = 0.02
    vector_rate: PositiveFloat = 4e-3
    head_rate: PositiveFloat = 4e-3
    head_decay: NonNegativeFloat = 0.05
    clip_norm: PositiveFloat | None = None
    average: Annotated[float, Field(gt=0, lt=1)] | None = None


class ScheduleSpec(Spec):
    epochs: PositiveInt = 12
    first_source_epochs: NonNegativeInt = 0
    batch_size: Annotated[int, Field(ge=2)] = 256
    accumulate: PositiveInt = 1
    warmup_steps: NonNegativeInt = 100
    cooldown: Share = 0.7

    @validator(mode="after")
    def _ending_fits(self) -> Self:
        if self.first_source_epochs > self.epochs:
            raise ValueError("first_source_epochs counts the last of the epochs, so it cannot exceed them")
        return self


class AugmentSpec(Spec):
    enabled: bool = True
    turn: Annotated[float, Field(ge=0, le=45)] = 5.0
    zoom: Annotated[float, Field(ge=0, le=0.5)] = 0.05
    shift: Annotated[float, Field(ge=0, le=0.5)] = 0.02
    colour: Share = 0.2
    grey: Share = 0.1
    blur: Share = 0.1
    erase: Share = 0.2


class CameraSpec(Spec):
    """A poor camera, imitated in training and measured against clean photos."""

    size: Annotated[int, Field(ge=8, le=112)] = 28
    grey: bool = True
    noise: NonNegativeFloat = 8.0
    share: Share = 0.5


class FinetuneSpec(Spec):
    freeze_batchnorm: bool = False
    anchor: NonNegativeFloat = 0.0
    depth: Annotated[float, Field(gt=0, le=1)] = 1.0


class PackSpec(Spec):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}(\{id\})?$")] = "custom-{id}"
    """`{id}` becomes the start of the pack's id."""
    description: str = ""
    licence: str = "The terms of its training data"
    training_data: str = ""
    mirror: bool = False
    half: bool = False


class RunSpec(Spec):
    """Where and how long this start of the run works. These may change on a resume."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    compile: bool = False
    threads: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    checkpoint_seconds: NonNegativeFloat = 120.0
    log_steps: PositiveInt = 20
    cache: str | None = None


class Recipe(Spec):
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    data: DataSpec = DataSpec()
    backbone: BackboneSpec = BackboneSpec()
    head: HeadSpec = HeadSpec()
    optimizer: OptimizerSpec = OptimizerSpec()
    schedule: ScheduleSpec = ScheduleSpec()
    augment: AugmentSpec = AugmentSpec()
    camera: CameraSpec | None = None
    finetune: FinetuneSpec = FinetuneSpec()
    pack: PackSpec = PackSpec()
    run: RunSpec = RunSpec()
