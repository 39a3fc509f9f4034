"""A sweep's folder: manifest, ledger, checkpoints and lock."""

from tune_constraints._store._ablation import Ablation, Condition
from tune_constraints._store._bundles import safetensors_header
from tune_constraints._store._checkpoints import (
    MODEL,
    CheckpointStore,
    RunningChecksum,
    checksum,
    epoch_checkpoint,
    frozen_checkpoint,
    model_checkpoint,
    stage_checkpoint,
    weights_of,
)
from tune_constraints._store._choosing import choose_folder, named_trial
from tune_constraints._store._cleanup import delete_spare
from tune_constraints._store._confirm_advice import ConfirmAdvice, lead_text
from tune_constraints._store._fingerprints import (
    code_fingerprint,
    exact_info,
    parse_quietly,
    syntax,
    with_info,
)
from tune_constraints._store._folder import Setup, SweepFolder
from tune_constraints._store._item_files import ItemFiles, OutputsMissing, as_report, figures_of
from tune_constraints._store._ledger import Carried, Ledger
from tune_constraints._store._manifest import (
    Manifest,
    Provenance,
    changed_files,
    read_versioned,
)
from tune_constraints._store._preflight import check_storage
from tune_constraints._store._progress import EpochProgress, Progress, duration_text, trial_name
from tune_constraints._store._stored_spec import read_spec_or_folder
from tune_constraints._store._training_states import TrainingStates, needed_state

__all__ = [
    "MODEL",
    "Ablation",
    "Carried",
    "CheckpointStore",
    "Condition",
    "ConfirmAdvice",
    "EpochProgress",
    "ItemFiles",
    "Ledger",
    "Manifest",
    "OutputsMissing",
    "Progress",
    "Provenance",
    "RunningChecksum",
    "Setup",
    "SweepFolder",
    "TrainingStates",
    "as_report",
    "changed_files",
    "check_storage",
    "checksum",
    "choose_folder",
    "code_fingerprint",
    "delete_spare",
    "duration_text",
    "epoch_checkpoint",
    "exact_info",
    "figures_of",
    "frozen_checkpoint",
    "lead_text",
    "model_checkpoint",
    "named_trial",
    "needed_state",
    "parse_quietly",
    "read_spec_or_folder",
    "read_versioned",
    "safetensors_header",
    "stage_checkpoint",
    "syntax",
    "trial_name",
    "weights_of",
    "with_info",
]
