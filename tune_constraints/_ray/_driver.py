"""A whole sweep, from a checked sweep file to a finished folder."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from ray import tune

from tune_constraints._planning import Plan
from tune_constraints._ray._autoscaler import Requests, may_have_autoscaler
from tune_constraints._ray._board import EVERY_SECONDS, Board
from tune_constraints._ray._by_value import put_data, send_classes_by_value
from tune_constraints._ray._choosing import Chooser, Move
from tune_constraints._ray._gpus import GpuWatch
from tune_constraints._ray._nodes import NodeWatch
from tune_constraints._ray._runtime import Runtime
from tune_constraints._ray._shards import ClusterMap
from tune_constraints._ray._signals import Interrupts
from tune_constraints._ray._trainable import Supplies, TrialActor
from tune_constraints._ray._tuner import Bridge, run_tuner
from tune_constraints._ray._workers import Workers
from tune_constraints._search import Observer, Permissions, Rota, seconds_left
from tune_constraints._store import Progress, SweepFolder
from tune_constraints.core import LoadContext

logger = logging.getLogger(__name__)


class _TimeIsUp(Exception):
    pass


def drive(
    plans: Sequence[Plan],
    folder: SweepFolder,
    *,
    address: str | None = None,
    callbacks: Sequence[Any] = (),
    retry_failed: bool = False,
    accept_changes: bool = False,
    rescore: bool = False,
    observer: Observer | None = None,
) -> bool:
    """Run or resume the sweep, given a plan for each condition.

    Returns False if its time limit came before its end.
    """
    observer = observer or Observer()
    spec = plans[0].spec  # Only for the settings that all conditions share.
    deadline = time.monotonic() + (spec.search.time_limit or math.inf)
    rota = Rota(folder, Permissions(retry_failed, accept_changes, rescore))
    with Interrupts() as interrupts, rota, Runtime(address, folder.path) as runtime:
        gpus = GpuWatch(spec.resources)
        context = LoadContext(ClusterMap(runtime, gpus), observer.progress)
        supplies = _open(rota, plans, context, runtime)
        if rota.done:
            rota.close_finished()
            return True
        rota.on_finish = observer.finished
        observer.begin(rota)

        def check() -> None:
            interrupts.check()
            if time.monotonic() > deadline and not rota.done:
                raise _TimeIsUp

        sweeps = [rota.sweeps[name] for name in supplies]
        chooser = Chooser(sweeps, supplies, gpus, followed=bool(callbacks or spec.tensorboard))
        run = _Run(plans, folder, rota, supplies, runtime, gpus, chooser, observer, check)
        try:
            with closing(chooser):
                try:
                    run.on_workers(callbacks, interrupts)
                except Move:
                    rota.requeue_running()
                    run.on_workers(callbacks, interrupts)
        except _TimeIsUp:
            logger.warning("search.time_limit was reached. Run the same command to continue.")
        rota.close_finished()
        return rota.done


@dataclass
class _Run:
    """An open sweep on a connected Ray. `check` raises when the run must stop."""

    plans: Sequence[Plan]
    folder: SweepFolder
    rota: Rota
    supplies: dict[str, Supplies]
    runtime: Runtime
    gpus: GpuWatch
    chooser: Chooser
    observer: Observer
    check: Callable[[], None]

    def on_workers(self, callbacks: Sequence[Any], interrupts: Interrupts) -> None:
        """Run Tune to the end, on workers that have what the chooser has decided for now."""
        spec, rota, demand = self.plans[0].spec, self.rota, self.chooser.demand
        board = Board()
        shared = {"supplies": self.supplies, "board": board, "cpus": spec.resources.cpus}
        trainable = tune.with_resources(tune.with_parameters(TrialActor, **shared), demand.bundle())
        logs = self.folder.path / "ray" if callbacks else None
        if spec.tensorboard:
            from tune_constraints._ray._tensorboard import TensorBoard

            callbacks = [*callbacks, TensorBoard(self.folder.path / "tensorboard")]
        modules = list(dict.fromkeys(name for plan in self.plans for name in plan.code.installed))
        store = next(iter(self.supplies.values())).store  # The conditions' stores lie side by side.
        nodes = NodeWatch(
            demand, store, modules, check=not self.runtime.is_embedded, benched=rota.triage.benched
        )
        rota.triage.slots_without = nodes.slots_without
        requests = Requests(demand.bundle())
        may_grow = bool(spec.resources.wait_for_nodes) or may_have_autoscaler()

        def room() -> int:
            slots = max(1, nodes.slots)  # With no node left, one trial waits for the next.
            return int(min(slots, spec.search.concurrency or slots, self.chooser.most_workers))

        def keep_off_broken_gpus() -> None:
            if demand.gpus:
                rota.triage.rule_out(self.gpus.broken)

        looked = time.monotonic()

        def tick() -> None:
            nonlocal looked
            self.check()
            rota.check_in_place()
            nodes.poll()
            self.gpus.poll()
            keep_off_broken_gpus()
            self.chooser.poll()
            self.observer.running(rota)
            if time.monotonic() - looked >= EVERY_SECONDS:
                self.runtime.check()
                if may_grow and self.chooser.most_workers == math.inf:
                    requests.keep(rota.wants_beyond(room(), spec.search.concurrency))
                live = board.read()
                left = seconds_left(list(rota.sweeps.values()), live, room())
                progress = Progress(seconds_left=left, epochs=live)
                self.folder.write_progress(progress)
                self.observer.outlook(progress)
                looked = time.monotonic()

        keep_off_broken_gpus()
        bridge = Bridge(rota, Workers(rota, board), room, tick, lambda: self.chooser.is_ready)
        with nodes, requests, interrupts.deferred():
            if not may_grow:
                nodes.check_room()
            run_tuner(trainable, bridge, callbacks, logs)


def _open(
    rota: Rota, plans: Sequence[Plan], context: LoadContext, runtime: Runtime
) -> dict[str, Supplies]:
    """Open every sweep, and move the data of those with work to do into Ray's object store."""
    supplies = {}
    for plan in plans:  # Opening may measure a model on another node's GPU.
        send_classes_by_value(plan.recipe)
    for sweep, data in rota.open(plans, context):
        if not sweep.conductor.done:
            runtime.connect()
            supplies[sweep.name] = Supplies(
                sweep.plan.recipe, put_data(sweep.plan.recipe, data), sweep.store
            )
        del data  # Or the driver would hold it while it loads the next.
    return supplies
