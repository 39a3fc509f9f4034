"""Writing a trial's model as a folder that stands alone."""

import json
import logging
import os
import shutil
import uuid
from pathlib import Path

from safetensors import SafetensorError

from tune_constraints.core import InputError, Objective
from tune_constraints.core._record import TrialRecord
from tune_constraints.core._spec import SweepSpec
from tune_constraints.store._checkpoints import model_checkpoint
from tune_constraints.store._folder import SweepFolder
from tune_constraints.trial._choice import choose_trial
from tune_constraints.trial._manifests import library_versions
from tune_constraints.trial._recipe import Recipe
from tune_constraints.trial._weights import unpack

logger = logging.getLogger(__name__)

EXPORT_VERSION = 1
DESCRIPTION, WEIGHTS = "export.json", "weights.safetensors"


def export_model(
    sweep: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    trial: str | int | None = None,
    beta: float | None = None,
) -> Path:
    """Write the model of a sweep's best trial, or of `trial`, to the new folder `out`.

    The best trial is chosen on validation data by the sweep's objective, or by H-beta at `beta`.
    If the sweep has a task of the user's own, this runs the copy of its code that the sweep holds.
    """
    folder, out = SweepFolder(sweep), Path(out).expanduser().absolute()
    manifest = folder.manifest()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} already exists; remove it or choose another folder")
    record, objective = choose_trial(folder, trial, beta)
    store = folder.checkpoints(manifest)
    task = Recipe(SweepSpec.parse(manifest.spec), manifest.code).task(record.params)
    model = task.model(manifest.info)
    try:
        weights = store.read(model_checkpoint(record.config, record.seed))
        if weights is None:
            raise FileNotFoundError("the file is missing")
        model.load_state_dict(unpack(weights)[0])
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"cannot read the weights of trial {record.trial} from {store.location}: {error}"
        ) from None
    description = {
        "format_version": EXPORT_VERSION,
        "spec": {key: manifest.spec[key] for key in ("task", "train")},
        **{"trial": record.trial, "params": record.params, "seed": record.seed},
        **{"validation": record.history[-1], "test": record.test},
        **{"versions": library_versions(), "info": manifest.info, "code": manifest.code},
    }
    partial = out.with_name(f".{out.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        partial.mkdir(parents=True)
        task.export(model.eval(), manifest.info, partial)
        (partial / WEIGHTS).write_bytes(weights)
        (partial / DESCRIPTION).write_text(json.dumps(description, indent=1), encoding="utf-8")
        for written in partial.glob("*.safetensors"):  # safetensors makes them private.
            shutil.copymode(partial / DESCRIPTION, written)
        partial.replace(out)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror or error}") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    _describe(record, objective, out)
    return out


def _describe(record: TrialRecord, objective: Objective, out: Path) -> None:
    metrics = record.history[-1]
    logger.info(
        "Exported trial %s (%s) to %s. Validation performance %.4f, violation %.4f (at most %.4f "
        "with %.0f%% confidence).",
        *(record.trial, record.cell, out, metrics["performance"], metrics["violation"]),
        objective.violation_bound(metrics["violation"], metrics["items"]),
        100 * objective.confidence,
    )
    if metrics["collapsed"]:
        logger.warning("Its predictions have collapsed: it obeys the rules by avoiding them.")
