"""A trial's outputs from its weights, for a sweep whose folder does not have them."""

import logging
import os

import torch

from tune_constraints._planning import Recipe, user_errors
from tune_constraints._records import TrialOutputs
from tune_constraints._running import read_weights
from tune_constraints._seeding import keeping_generators
from tune_constraints._spec import SweepSpec
from tune_constraints._store import Provenance, SweepFolder, figures_of, named_trial
from tune_constraints.core import InputError, LoadContext
from tune_constraints.training import Data, Trainer
from tune_constraints.trial._export import trial_spec

logger = logging.getLogger(__name__)

_IF_MOVED = (
    "If the data has moved, run the sweep file again with the new paths and the same --out: that "
    "trains nothing, and records where the data is."
)


@keeping_generators()
def outputs_from_weights(
    sweep: str | os.PathLike[str], trial: str | int, *, context: LoadContext | None = None
) -> TrialOutputs:
    """Run a completed trial's model on the sweep's data again, for `analysis.errors`.

    If the sweep has a task of the user's own, this runs the copy of its code that the trial ran.
    """
    folder = SweepFolder(sweep)
    manifest, record = folder.manifest(), named_trial(folder.trials(), trial)
    measured = manifest.provenance_of(record)
    recipe = Recipe(SweepSpec.parse(trial_spec(manifest, measured)), measured.code)
    data = _same_data(recipe, measured, context or LoadContext())
    weights = read_weights(folder.checkpoints(manifest), record)
    with user_errors(f"the model of trial {record.trial} could not run"):
        options = recipe.train_options(record.params)
        trainer = Trainer(recipe.task(record.params), data, None, options, seed=record.seed)
        trainer.model.load_state_dict(weights)
        trainer.epoch = record.selected_epoch
        outputs = trainer.item_outputs()
    for split, own in outputs.splits.items():
        if not own.adds_up_to(figures_of(record, split)):
            logger.warning(
                "The outputs of trial %s do not quite add up to its %s figures. Another kind of "
                "device, or another version of a library, may round differently.",
                record.trial,
                split,
            )
    return outputs.model_copy(update={"texts": data.held_out_texts()})


def _same_data(recipe: Recipe, measured: Provenance, context: LoadContext) -> Data:
    try:
        with user_errors("the task failed"):
            task = recipe.task({})
            torch.manual_seed(0)  # As when the sweep loaded it.
            data = task.load(context)
    except InputError as error:
        raise InputError(f"cannot read the sweep's data: {error}\n{_IF_MOVED}") from None
    if data.fingerprint() != measured.comparable.get("data"):
        raise InputError(f"the data has changed since the trial ran. {_IF_MOVED}")
    return data
