import pytest

from tests.analysis.ablations import BASE, GAIN, LIMIT, RULES, TEST_DROP, ablation
from tests.internals import gain_figures, rankings
from tune_constraints.analysis import paper_figures, write_report


def test_a_line_for_each_other_condition_with_its_intervals():
    figures = gain_figures(rankings(ablation()))
    assert list(figures) == [LIMIT]
    panel = figures[LIMIT].axes[0]
    assert panel.get_xscale() == "log"
    assert [line.get_label() for line in panel.containers] == [f"{RULES}=minervini", f"{RULES}=li"]
    points, _, (bars,) = panel.containers[0]
    assert list(points.get_xdata()) == list(BASE)
    assert list(points.get_ydata()) == pytest.approx([gain - TEST_DROP for gain in GAIN.values()])
    assert bars.get_segments()[0][:, 1] == pytest.approx([0.0725, 0.0775], abs=1e-4)
    assert panel.get_ylim()[1] > 0.0975 and panel.get_xlim()[0] < 500


def test_null_is_drawn_last_and_one_seed_is_enough():
    frame = ablation().query("stage == 'search'")
    frame[LIMIT] = frame[LIMIT].map({500: None, 2000: 2, 8000: 3})
    figures = paper_figures(frame[frame[RULES] == "li"])
    panel = figures[f"gain-{LIMIT}"].axes[0]
    assert panel.get_xscale() == "linear"
    assert [tick.get_text() for tick in panel.get_xticklabels()] == ["2", "3", "null"]
    assert list(panel.containers[0][0].get_ydata()) == pytest.approx([0.055, 0.025, 0.095])


def test_the_report_opens_with_the_overview(tmp_path):
    frame = ablation().query(f"`{LIMIT}` < 8000").replace({RULES: {"li": "<b>li"}})
    frame.to_csv(tmp_path / "r.csv", index=False)
    page = write_report(tmp_path / "r.csv", output=tmp_path / "r.html").read_text()
    opening = page[: page.index('class="answer"')]
    assert opening.count("<img") == 1 and "0.0950" in opening and "different things" in opening
    assert "<b>" not in page and "c0ffee" not in page and "Every cell" not in page
    query = f"{LIMIT} == 500 and {RULES} == 'minervini'"
    page = write_report(tmp_path / "r.csv", output=tmp_path / "r.html", query=query).read_text()
    assert "Every cell" in page and 'id="overview"' not in page
