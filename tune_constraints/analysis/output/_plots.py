"""What every figure shares. Figures are made without pyplot, so they touch no global state."""

import io
import math
import textwrap
import warnings
from typing import TYPE_CHECKING, Any

from tune_constraints.analysis.reading._columns import KNOWN_VALUES, SAMPLING
from tune_constraints.core._records import PAPER_SAMPLES
from tune_constraints.core._table_text import one_line

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay distinct under colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000")
GREY = "#8a8f98"
_MARKERS = "osD^v<>P"
_TITLE_WIDTH = 42  # Characters, in the narrowest panel.


def _fixed_places() -> dict[str, int]:
    """Each known value's place on its axis, with one for each of the paper's numbers of samples."""
    places: dict[str, int] = {}
    for values in KNOWN_VALUES.values():
        names = []
        for value in values:
            if value == SAMPLING:
                names += [f"{value}-{samples}" for samples in PAPER_SAMPLES]
            else:
                names.append(value)
        places |= {name: place for place, name in enumerate(names)}
    return places


_PLACES = _fixed_places()


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def marker(index: int) -> str:
    return _MARKERS[index % len(_MARKERS)]


def place_of(value: str, values: list[str]) -> int:
    """An axis value's colour and marker. The paper's values keep theirs in every panel."""
    if value in _PLACES:
        return _PLACES[value]
    free = [place for place in range(len(values)) if place not in map(_PLACES.get, values)]
    return free[[other for other in values if other not in _PLACES].index(value)]


def label(text: str) -> str:
    """Text that Matplotlib neither reads as mathematics nor leaves out of a legend."""
    text = one_line(text).replace("$", r"\$")
    return " " + text if text.startswith("_") else text


def title(text: str) -> str:
    """A `label` on as many lines as a panel's width needs: a condition's name is long."""
    return textwrap.fill(label(text), _TITLE_WIDTH, break_on_hyphens=False)


def panels(count: int, width: float = 4.2, height: float = 3.3) -> "tuple[Figure, list[Axes]]":
    """A figure with `count` panels, three to a row."""
    from matplotlib.figure import Figure

    columns, rows = min(count, 3), math.ceil(count / 3)
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(axis="y", color="#e4e6ea")
        panel.set_axisbelow(True)
    return figure, axes


def legend(panel: "Axes", columns: int = 3) -> None:
    """Below the panel, where it hides no data."""
    if panel.get_legend_handles_labels()[0]:
        place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.22)}
        panel.legend(ncols=columns, frameon=False, fontsize="small", columnspacing=1, **place)


def render(figure: "Figure", format: str) -> bytes:
    """The figure as `png`, `svg` or `pdf`, the same bytes each time."""
    from matplotlib import rc_context

    content = io.BytesIO()
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(format)
    # Publishers refuse the Type 3 fonts that are Matplotlib's default in PDF.
    settings: Any = {"svg.hashsalt": "tune-constraints", "pdf.fonttype": 42}
    with warnings.catch_warnings(), rc_context(settings):
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(content, format=format, dpi=150, metadata=undated)
    return content.getvalue()
