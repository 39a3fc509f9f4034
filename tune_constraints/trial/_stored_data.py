"""A sweep's data, read again by the code that a trial ran."""

from typing import Any

import torch

from tune_constraints._corrected import only_corrections
from tune_constraints._planning import Recipe, UserCode, user_errors
from tune_constraints._spec import SweepSpec
from tune_constraints._store import Manifest, Provenance
from tune_constraints.core import InputError, LoadContext
from tune_constraints.training import Data

_IF_MOVED = (
    "If the data has moved, run the sweep file again with the new paths and the same --out: that "
    "trains nothing, and records where the data is."
)


def recipe_and_data(
    spec: dict[str, Any], manifest: Manifest, measured: Provenance, context: LoadContext
) -> tuple[Recipe, Data]:
    """The recipe of `spec` with the trial's code, and its data if that is still the same."""
    code = UserCode.unpack(measured.code, manifest.origins)
    recipe = Recipe(SweepSpec.parse(spec), measured.code, code)
    with user_errors("the task failed"):
        task = recipe.task({})
    code.require_notebook_variables()
    try:
        with user_errors("the task failed"), only_corrections(measured.corrections):
            torch.manual_seed(0)  # As when the sweep loaded it.
            data = task.load(context)
    except InputError as error:
        raise InputError(f"cannot read the sweep's data: {error}\n{_IF_MOVED}") from None
    if data.fingerprint() != measured.comparable.get("data"):
        raise InputError(f"the data has changed since the trial ran. {_IF_MOVED}")
    return recipe, data
