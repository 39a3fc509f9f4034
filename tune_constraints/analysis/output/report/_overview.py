"""The conditions side by side, with which the page opens."""

from tune_constraints.analysis.output._figures import gain_figures
from tune_constraints.analysis.output._tables import gains_view
from tune_constraints.analysis.output.report._section import embed, templates
from tune_constraints.analysis.statistics._gains import ablated_keys, gains_notes, gains_table
from tune_constraints.analysis.statistics._ranking import Ranking


def overview(found: list[Ranking]) -> str | None:
    """The gain in each condition as HTML, or None if no conditions differ."""
    keys = ablated_keys(found)
    if not keys:
        return None
    title, view = gains_view(gains_table(found), [ranking.objective for ranking in found])
    figures = {key: embed(figure) for key, figure in gain_figures(found).items()}
    template = templates().get_template("_overview.html")
    return template.render(
        keys=keys, title=title, view=view, figures=figures, cautions=gains_notes(found)
    )
