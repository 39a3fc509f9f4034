"""`run --rescore`: measuring the completed trials again, after a metric was mended."""

import logging

from tune_constraints._planning import (
    Loaded,
    Plan,
    changes,
    changes_to_training,
    corrections_lacking,
    new_manifest,
    refuse_changes,
    with_history,
)
from tune_constraints._records import Report, TrialRecord
from tune_constraints._running import MeasureAgain
from tune_constraints._search._continuing import forget_training_states
from tune_constraints._store import Ledger, Manifest, SweepFolder
from tune_constraints.core import LoadContext

logger = logging.getLogger(__name__)


def rescored_manifest(
    plan: Plan,
    loaded: Loaded,
    folder: SweepFolder,
    ledger: Ledger,
    context: LoadContext,
    accept_changes: bool,
) -> Manifest:
    """Record the trials' new figures, and return the manifest that goes with them.

    Nothing is written until every trial has been measured.
    """
    old, records = folder.manifest(), list(ledger.trials.values())
    manifest = new_manifest(plan, loaded, old)
    accepted = changes_to_training(old, manifest, plan, records)
    accepted += corrections_lacking(old, records, plan, loaded, to_training=True)
    if not accept_changes:
        refuse_changes(accepted, folder.path)
    completed = [record for record in records if record.status == "completed"]
    job = MeasureAgain(plan.recipe, loaded.data, folder.checkpoints(old))
    reports: dict[str, Report] = {}
    for record, report in zip(completed, context.map(job, completed), strict=True):
        reports[record.trial] = report
        context.progress("Rescoring", len(reports), len(completed))
    altered = sum(_differs(record, reports[record.trial]) for record in completed)
    logger.info("Measured %d trials again, and the figures of %d changed", len(completed), altered)
    if not altered and not accepted and not changes(old, manifest, plan):
        return with_history(manifest, old, ())
    if old.untrained:
        manifest.untrained = plan.untrained_metrics(loaded.data)
    manifest = with_history(manifest, old, accepted, rescored=True)
    ledger.provenance = len(manifest.earlier)
    forget_training_states(ledger, folder.claimed_checkpoints(manifest))
    for record in records:
        if record.history:
            ledger.rescore(record.trial, reports.get(record.trial, {}))
    for note in manifest.notes_since(old):
        logger.warning("%s", note)
    return manifest


def _differs(record: TrialRecord, report: Report) -> bool:
    return report["metrics"] != record.validation or report["test"] != record.test
