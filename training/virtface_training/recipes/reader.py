"""Reads a recipe from TOML and `--set key=value`, and says what is wrong with it in the user's own keys."""

import difflib
import tomllib
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from virtface_models.errors import InvalidRequest
from virtface_training.recipes.settings import Recipe, Spec

_BUILT_IN = Path(__file__).parent
_OF_THE_VIRTUAL_HEAD = ("angle", "margin", "virtual_weight", "clip")


def recipe_names() -> list[str]:
    return sorted(file.stem for file in _BUILT_IN.glob("*.toml"))


def load_recipe(source: str, settings: Sequence[str] = ()) -> Recipe:
    path = _BUILT_IN / f"{source}.toml" if source in recipe_names() else Path(source)
    if not path.is_file():
        raise InvalidRequest(f"There is no recipe {source!r}. Name a TOML file or one of: {', '.join(recipe_names())}.")
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"), parse_float=Decimal)
    except ValueError as error:
        raise InvalidRequest(f"{path} is not valid TOML in UTF-8: {error}.") from error
    return with_settings(values, settings)


def with_settings(values: dict[str, Any], settings: Sequence[str]) -> Recipe:
    head = values.get("head")
    names = [setting.partition("=")[2].strip() for setting in settings if setting.split("=")[0].strip() == "head.name"]
    if names and isinstance(head, dict) and head.get("name", "virtual") == "virtual" != _value(names[-1]):
        values["head"] = {key: value for key, value in head.items() if key not in _OF_THE_VIRTUAL_HEAD}
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not equals:
            raise InvalidRequest(f"--set needs key=value, as in schedule.epochs=3, not {setting!r}.")
        *sections, name = key.strip().split(".")
        table = values
        for section in sections:
            if not isinstance(table.get(section), dict):
                table[section] = {}
            table = table[section]
        table[name] = _value(text.strip(), is_text=recipe_keys().get(key.strip()) in (str, str | None))
    try:
        return Recipe.model_validate(values)
    except ValidationError as error:
        raise InvalidRequest(" ".join(_explain(problem) for problem in error.errors())) from error


def _value(text: str, *, is_text: bool = False) -> Any:
    """For a key that `is_text`, a number stays as typed, since a name such as 1.10 is not 1.1."""
    if text.lower() == "none":
        return None
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
    return text if is_text and not isinstance(value, str) else value


def recipe_keys(spec: type[Spec] = Recipe, prefix: str = "") -> dict[str, Any]:
    """Each key, with its type."""
    keys = {}
    for name, field in spec.model_fields.items():
        keys[prefix + name] = field.annotation
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Spec):
                keys |= recipe_keys(kind, f"{prefix}{name}.")
    return keys


def _explain(problem: Any) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] != "extra_forbidden":
        return f"Recipe key {key}: {problem['msg'].removeprefix('Value error, ')}."

    def likeness(valid: str) -> float:
        whole = difflib.SequenceMatcher(None, key, valid).ratio()
        return whole + difflib.SequenceMatcher(None, key.split(".")[-1], valid.split(".")[-1]).ratio()

    return f"Recipes have no key {key}. Did you mean {max(recipe_keys(), key=likeness)}?"
