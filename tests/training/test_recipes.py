from pathlib import Path

import pytest

from virtface_models.errors import InvalidRequest
from virtface_training.recipes.reader import load_recipe, recipe_keys, recipe_names


def test_the_built_in_recipes_load_and_train_with_virtual_softmax():
    assert recipe_names() == [
        "finetune",
        "gpu",
        "gpu-small",
        "small",
        "small-again",
        "small-margin",
        "small-wide",
        "smoke",
    ]
    assert {load_recipe(name).head.name for name in recipe_names()} == {"virtual"}


def test_a_head_can_be_swapped_in_any_recipe():
    assert {load_recipe(name, ["head.name=cosface"]).head.name for name in recipe_names()} == {"cosface"}
    assert load_recipe("finetune", ["head.name=softmax"]).head.margin is None
    assert load_recipe("gpu", ["head.name=arcface"]).head.margin is None
    assert load_recipe("gpu", ["head.margin=0.4", "head.name=arcface"]).head.margin == 0.4


def test_settings_are_typed_and_may_clear_a_key():
    settings = ["schedule.epochs=3", "pack.name=2024", "pack.description=a = b", "head.scale=none", "camera.noise=2"]
    recipe = load_recipe("gpu", settings)
    assert (recipe.schedule.epochs, recipe.pack.name, recipe.pack.description) == (3, "2024", "a = b")
    assert (recipe.head.scale, recipe.camera.noise, recipe.schedule.batch_size) == (None, 2.0, 512)


@pytest.mark.parametrize("name", ["1.10", "1e3", "1_000", "true", "2026-01-31"])
def test_a_name_that_looks_like_another_type_stays_as_typed(name):
    assert load_recipe("smoke", [f"pack.name={name}"]).pack.name == name


def test_a_name_in_a_file_keeps_its_last_zero_and_a_count_may_have_an_exponent(tmp_path):
    (tmp_path / "mine.toml").write_text("seed = 1e2\n[pack]\nname = 1.10\n[optimizer]\nrate = 1_0e-3")
    recipe = load_recipe(str(tmp_path / "mine.toml"), ["schedule.warmup_steps=1e3", "data.max_people=0x10"])
    assert (recipe.pack.name, recipe.optimizer.rate) == ("1.10", 0.01)
    assert (recipe.seed, recipe.schedule.warmup_steps, recipe.data.max_people) == (100, 1000, 16)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("schedule.epoch=3", r"Did you mean schedule\.epochs\?"),
        ("epochs=3", r"Did you mean schedule\.epochs\?"),
        ("optimiser.rate=1", r"Did you mean optimizer\?"),
        ("head.batch_size=8", r"Did you mean schedule\.batch_size\?"),
        ("schedule.epochs=0", "schedule.epochs.*greater than 0"),
        ("optimizer.rate=nan", "optimizer.rate.*finite"),
        ("head.name=sphere", "head.name.*'cosface'"),
        ("head={name = 'softmax', margin = 0.3}", "no margin"),
        ("head={name = 'cosface', angle = 30}", "belong to the virtual head"),
        ("head.angle=90", "head.angle.*less than 90"),
        ("head.sample_rate=0.5", "sharded = true"),
        ("backbone.blocks=[1]", "same length"),
        ("backbone.window=56", "backbone.window.*less than or equal to 1"),
        ("schedule.epochs", "key=value"),
    ],
)
def test_a_wrong_setting_names_its_cure(setting, message):
    with pytest.raises(InvalidRequest, match=message):
        load_recipe("smoke", [setting])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_recipe_loads_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "mine.toml").write_bytes('[pack]\r\ndescription = "Café"\r\n'.encode(encoding))
    assert load_recipe(str(tmp_path / "mine.toml")).pack.description == "Café"


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_recipe_in_another_encoding_is_explained(tmp_path, encoding):
    (tmp_path / "mine.toml").write_bytes('[pack]\ndescription = "Café"\n'.encode(encoding))
    with pytest.raises(InvalidRequest, match="TOML in UTF-8"):
        load_recipe(str(tmp_path / "mine.toml"))


def test_a_missing_or_broken_recipe_is_explained(tmp_path):
    with pytest.raises(InvalidRequest, match="one of: " + ", ".join(recipe_names())):
        load_recipe("smal")
    (tmp_path / "mine.toml").write_text("seed = 1\n[head\n")
    with pytest.raises(InvalidRequest, match="line 2"):
        load_recipe(str(tmp_path / "mine.toml"))


def test_the_manual_lists_every_key():
    manual = (Path(__file__).parents[2] / "docs/training.md").read_text()
    assert [key for key in recipe_keys() if "." in key and f"`{key}`" not in manual] == []
