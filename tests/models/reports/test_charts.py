import re

import pytest

from virtface_models.reports.charts import Axis, histogram, line_chart
from virtface_models.reports.figure_table import Table

NAME = "_<b>$x^$ [red]李"


@pytest.mark.parametrize("values", [[], [0.0], [2.0, 2.0], [float("nan"), 1.0], [1e-9, 1e9]])
def test_charts_draw_whatever_they_are_given(values):
    charts = [line_chart("t", {"a": (values, values)}, x=Axis("x", log=log), y=Axis("y", log=log)) for log in (0, 1)]
    for chart in (*charts, histogram("t", {"a": (values, [1] * len(values))}, x=Axis("x"))):
        assert "<svg" in chart
        assert not re.search(r"\b(nan|inf)\b", chart)


def test_no_share_runs_past_the_whole_and_names_stay_text():
    chart = line_chart("t", {NAME: ([1], [1.0]), "b": ([2], [1.0])}, x=Axis("x"), y=Axis("y", percent=True))
    assert max(map(float, re.findall(r">([\d.]+)%<", chart))) == 100
    assert NAME.replace("<", "&lt;").replace(">", "&gt;") in chart
    assert not re.search("<b>|http", chart)


def test_a_table_lines_up_wide_letters_and_never_wraps_or_steers(capsys):
    Table("Title", ["Name", "N"], [[NAME, "1"], ["a\n\x1b", "2 " * 99]]).say()
    lines = ["Title", "  Name              N", f"  {NAME}  1", "  a\\n\\x1b           " + "2 " * 98 + "2"]
    assert capsys.readouterr().out.splitlines() == lines
