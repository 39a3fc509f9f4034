"""The gain over the baseline against a numeric condition, as Li et al. draw it for labels."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tune_constraints._presentation import setting_text
from tune_constraints.analysis.output._plots import GREY, colour, label, marker, panels
from tune_constraints.analysis.statistics._axis import Comparison, comparisons
from tune_constraints.analysis.statistics._gains import MEASURES, ablated_keys, gain_of
from tune_constraints.analysis.statistics._ranking import Ranking

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LOG_SCALE_RATIO = 8  # From here up, a linear scale crowds the smaller values together.
_DODGE_POINTS = 4  # Between lines, so that no interval hides another.


def gain_figures(found: list[Ranking]) -> "dict[str, Figure]":
    """By numeric ablated key, a figure with a line for each combination of the other keys."""
    figures = {}
    has_gain = any(ranking.baseline and ranking.best_constrained for ranking in found)
    for key in ablated_keys(found):
        values = [r.context.condition[key] for r in found if key in r.context.condition]
        numbers = pd.Series(values).dropna().infer_objects()
        if has_gain and numbers.dtype.kind in "iuf" and numbers.nunique() > 1:
            figures[key] = _figure(comparisons(found, key), key, values)
    return figures


def _figure(lines: list[Comparison], key: str, values: Sequence[float | None]) -> "Figure":
    found = [level.whole for line in lines for level in line.levels]
    split = "test_" if all(r.split for r in found if len(r.ranked)) else ""
    places, is_log = _places(values)
    figure, axes = panels(len(MEASURES), height=3.6)
    for panel, name in zip(axes, MEASURES, strict=True):
        panel.set_xscale("log" if is_log else "linear")
        panel.axhline(0, color=GREY, linewidth=1)
        _draw(panel, lines, split + name, places)
        panel.set_xticks(list(places.values()), list(places))
        panel.minorticks_off()
        is_h_beta = name == "score" and all(r.objective.max_violation is None for r in found)
        subject = f"{'test' if split else 'validation'} {'H-beta' if is_h_beta else name}"
        panel.set(xlabel=label(key), ylabel=f"{subject}, best minus baseline")
    if len(lines) > 1:
        handles, names = axes[0].get_legend_handles_labels()
        figure.legend(handles, names, loc="outside lower center", ncols=3, frameon=False)
    return figure


def _places(values: Sequence[float | None]) -> tuple[dict[str, float], bool]:
    """Each value's place, with null a step beyond the largest, and whether the scale is log."""
    numbers = sorted({value for value in values if value is not None and pd.notna(value)})
    places = {setting_text(number): float(number) for number in numbers}
    is_log = 0 < _LOG_SCALE_RATIO * numbers[0] <= numbers[-1]
    if any(map(pd.isna, values)):
        before, last = numbers[-2:]
        places[setting_text(None)] = last * last / before if is_log else 2 * last - before
    return places, is_log


def _draw(panel: "Axes", lines: list[Comparison], metric: str, places: dict[str, float]) -> None:
    from matplotlib.transforms import offset_copy

    one_task = len({line.context.task for line in lines}) == 1
    for index, line in enumerate(lines):
        gains = [gain_of(level.whole, metric) for level in line.levels]
        x = [places[level.value] for level in line.levels]
        mean, low, high = np.array([(gain.mean, gain.low, gain.high) for gain in gains]).T
        # The shifted marks do not count towards the panel's limits, so those are set apart.
        panel.update_datalim(np.column_stack([x * 3, [*mean, *low, *high]]))
        shift = _DODGE_POINTS * (index - (len(lines) - 1) / 2)
        panel.errorbar(
            x,
            mean,
            [mean - low, high - mean],
            color=colour(index),
            marker=marker(index),
            markersize=4.5,
            elinewidth=1,
            label=label(line.context.details if one_task else str(line.context)),
            transform=offset_copy(
                panel.transData, panel.get_figure(root=True), shift, units="points"
            ),
        )
    panel.margins(x=0.1)
