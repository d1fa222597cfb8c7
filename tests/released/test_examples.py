"""The examples of each release's manual still run, as today's do."""

import pytest

from tests import test_docs
from tests.released.conftest import RELEASES

PAGES = [page for release in RELEASES for page in sorted(release.glob("examples/*.md"))]


def test_the_latest_release_left_its_examples():
    assert RELEASES[-1] / "examples/README.md" in PAGES


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parents[1].name}/{page.name}")
def test_the_examples_of_a_release_still_run(page, samples, tmp_path):
    test_docs.test_the_examples_run(page, samples, tmp_path)
