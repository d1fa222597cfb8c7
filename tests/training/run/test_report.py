import json
import re

import numpy as np
import pytest
import torch

from virtface_models.evaluation.scores import accepted_at
from virtface_models.packs.catalog import named_manifest
from virtface_training.recipes.settings import HeadSpec, Recipe
from virtface_training.run.checkpoint import Checkpoint
from virtface_training.run.folder import RunFolder
from virtface_training.run.report import describe_pull, write_report

LABELS = np.arange(200) // 5


def embeddings(noise):
    random = np.random.default_rng(0)
    return (random.normal(size=(40, 16))[LABELS] + random.normal(0, noise, (200, 16))).astype(np.float32)


def report(tmp_path, *, title="run", history=(), after=None, labels=LABELS, before=None, summary=()):
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in history))
    recipe = Recipe()
    manifest = named_manifest("sface").model_copy(update={"name": title, "recipe": recipe.model_dump(mode="json")})
    checkpoint = Checkpoint(recipe, None, {}, {}, 0, "", None if before is None else {"clean": torch.tensor(before)})
    after = embeddings(0.5) if after is None else after
    write_report(RunFolder(tmp_path), checkpoint, after, labels, np.linspace(20, 60, 99), summary, manifest)
    return (tmp_path / "report.html").read_text()


def test_a_fine_tuning_run_shows_before_and_after_and_every_curve(tmp_path):
    history = [
        {"step": 1, "epoch": 1, "loss": 5.0, "learning_rate": 0.01, "images_per_second": 90.0},
        {"step": 2, "epoch": 1, "accepted": 0.5, "accepted_camera": 0.3, "accuracy_<lfw>": 0.9, "accuracy_cfp": 0.8},
    ]
    page = report(tmp_path, title="<b>", summary=["<i>"], history=history, before=embeddings(0.9))
    row = re.search(r"<td>1e-3</td>(.*?)</tr>", page)[1]
    misses = [f"{1 - accepted_at(embeddings(noise), LABELS, 1e-3):.1%}" for noise in (0.5, 0.9)]
    assert re.findall(r"[\d.]+%", row) == misses
    assert "<td>1e-4</td>" not in page
    assert re.search(r"schedule.epochs</td>\s*<td>12<", page)
    assert page.count("<figure>") == 9
    assert all(text in page for text in ("Poor camera", "median 40°", "&lt;lfw&gt;", "&lt;b&gt;", "&lt;i&gt;"))
    assert not re.search("<b>|<i>|<script|<img|http:|https:", page)


def test_the_shortest_run_still_has_a_report(tmp_path):
    page = report(tmp_path, after=embeddings(0.5)[3:7], labels=LABELS[3:7])
    assert "too few" in page
    assert "Before" not in page


@pytest.mark.parametrize(
    ("head", "said"),
    [({}, "ln 2"), ({"angle": 45}, "within 45°"), ({"name": "cosface"}, "cosface"), ({"clip": 9}, "angle 0.")],
)
def test_only_the_papers_head_is_said_to_stay_above_ln_2(head, said):
    assert said in describe_pull(HeadSpec(**head))
    assert ("ln 2" in describe_pull(HeadSpec(**head))) == (not head)
