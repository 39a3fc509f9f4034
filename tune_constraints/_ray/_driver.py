"""A whole sweep, from a checked sweep file to a finished folder."""

import logging
import math
import time
from collections.abc import Sequence
from typing import Any

from ray import tune

from tune_constraints._planning import Plan
from tune_constraints._ray._cluster import wait_for_room
from tune_constraints._ray._nodes import NodeWatch
from tune_constraints._ray._runtime import Runtime
from tune_constraints._ray._shards import ClusterMap
from tune_constraints._ray._signals import Interrupts
from tune_constraints._ray._tensorboard import TensorBoard
from tune_constraints._ray._trainable import TrialActor
from tune_constraints._ray._tuner import Bridge, run_tuner
from tune_constraints._records import TrialRecord
from tune_constraints._search import Conductor, Observer, close_sweep, confirm_bound, open_sweep
from tune_constraints._store import SweepFolder
from tune_constraints.core import LoadContext

logger = logging.getLogger(__name__)


class _TimeIsUp(Exception):
    pass


def drive(
    plan: Plan,
    folder: SweepFolder,
    *,
    address: str | None = None,
    callbacks: Sequence[Any] = (),
    retry_failed: bool = False,
    accept_changes: bool = False,
    observer: Observer | None = None,
) -> bool:
    """Run or resume the sweep. Returns False if its time limit came before its end."""
    observer = observer or Observer()
    deadline = time.monotonic() + (plan.spec.search.time_limit or math.inf)
    with Interrupts() as interrupts, folder.drive() as ledger, Runtime(address) as runtime:
        context = LoadContext(ClusterMap(runtime, plan.spec.resources), observer.progress)
        loaded, search, store = open_sweep(
            plan, folder, ledger, context, retry_failed, accept_changes
        )
        conductor = Conductor(plan.recipe, search, ledger, store)
        if conductor.done:
            close_sweep(folder, ledger, store, search.planned)
            return True
        most_to_confirm = confirm_bound(plan.spec, loaded.space)

        def finished(record: TrialRecord) -> None:
            observer.expect(conductor.total(most_to_confirm))
            observer.finished(record)

        conductor.on_finish = finished
        observer.begin(list(ledger.trials.values()), conductor.total(most_to_confirm))
        runtime.connect()
        demand = wait_for_room(plan.spec.resources)
        trainable = tune.with_resources(
            tune.with_parameters(TrialActor, recipe=plan.recipe, data=loaded.data, store=store),
            demand.bundle(),
        )
        del loaded  # The object store's copy of the features is now the node's only one.
        logs = folder.path / "ray" if callbacks else None
        if plan.spec.tensorboard:
            callbacks = [*callbacks, TensorBoard(folder.path / "tensorboard")]
        nodes = NodeWatch(demand, store, list(plan.code.installed), check=not runtime.is_embedded)

        def room() -> int:
            return min(nodes.room, plan.spec.search.concurrency or nodes.room)

        def tick() -> None:
            interrupts.check()
            ledger.check_in_place()
            nodes.poll()
            observer.running(list(conductor.running.values()))
            if time.monotonic() > deadline and not conductor.done:
                raise _TimeIsUp

        try:
            with nodes, interrupts.deferred():
                run_tuner(trainable, Bridge(conductor, room, tick), callbacks, logs)
        except _TimeIsUp:
            logger.warning("search.time_limit was reached. Run the same command to continue.")
            return False
        close_sweep(folder, ledger, store, search.planned)
    return True
