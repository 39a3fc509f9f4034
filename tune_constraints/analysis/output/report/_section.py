"""What a section of the report is given, and what it gives back."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from tune_constraints.analysis.output._figures import scan
from tune_constraints.analysis.output._plots import render
from tune_constraints.analysis.output._verdict_table import describe
from tune_constraints.analysis.reading._results import LoadedSource
from tune_constraints.analysis.statistics._landscape import Landscape
from tune_constraints.analysis.statistics._notes import Folders
from tune_constraints.analysis.statistics._ranking import Ranking
from tune_constraints.analysis.statistics._verdict import Verdict, verdict_of
from tune_constraints.core._table_text import cells_of

if TYPE_CHECKING:
    from jinja2 import Environment
    from matplotlib.figure import Figure

_PIXELS_PER_INCH = 84  # Three panels fill the page's width.


@dataclass(frozen=True)
class Evidence:
    """All that is known of one task.

    Attributes:
        id: The HTML id of the task's heading.
        history: A row for each of its trials and epochs.
        quotes_data: Whether the page may show the texts of examples and outputs.
    """

    id: str
    ranking: Ranking
    history: pd.DataFrame
    sources: list[LoadedSource]
    folders: Folders
    quotes_data: bool

    @cached_property
    def verdict(self) -> Verdict:
        return verdict_of(self.ranking, self.folders)

    @cached_property
    def landscape(self) -> Landscape:
        return Landscape(self.ranking)

    @cached_property
    def by_beta(self) -> dict[float, Ranking]:
        return scan(self.ranking)


@dataclass(frozen=True)
class Section:
    """A template and the values that fill it. It also gets `id`, `verdict` and `trials`, a count.

    Attributes:
        link: Its name among the task's links, if it has one.
        anchor: The end of the `id` that the link leads to.
    """

    template: str
    values: Mapping[str, object]
    link: str = ""
    anchor: str = ""

    def id(self, task: Evidence) -> str:
        return f"{task.id}-{self.anchor}"

    def html(self, task: Evidence) -> str:
        template = templates().get_template(self.template)
        trials = len(task.ranking.trials)
        return template.render(self.values, id=self.id(task), verdict=task.verdict, trials=trials)


class Image(NamedTuple):
    """A figure as the attributes of an `img` element."""

    source: str
    width: int


def embed(figure: "Figure", format: str = "svg") -> Image:
    """The figure as a data URL. `png` is the smaller for one with many points or lines."""
    kind = "svg+xml" if format == "svg" else format
    data = base64.b64encode(render(figure, format)).decode()
    return Image(
        f"data:image/{kind};base64,{data}", round(_PIXELS_PER_INCH * figure.get_figwidth())
    )


@cache
def templates() -> "Environment":
    """The templates of this folder, which escape every value."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(cells_of=cells_of, describe=describe)
    return environment
