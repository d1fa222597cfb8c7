"""The base of every result, which the engine returns, the service sends, OpenAPI describes and the client reads."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

HIDDEN = "Left out for a `match` key."
MODEL_EXAMPLE = "5f0c2a7d9b31e846"


class Answer(BaseModel):
    """A field that was never set is absent from the JSON. Fields that a newer server adds are passed over."""

    model_config = ConfigDict(frozen=True, defer_build=True, serialize_by_alias=True, arbitrary_types_allowed=True)

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)


def like(example: object, description: str | None = None) -> Any:
    """A field's example and description, for OpenAPI."""
    return Field(examples=[example], description=description)


def absent_if_none(description: str, **more: Any) -> Any:
    return Field(description=description, exclude_if=lambda value: value is None, **more)


ModelId = Annotated[str, like(MODEL_EXAMPLE, "The pack's id.")]
Warnings = Annotated[tuple[str, ...], like([])]
