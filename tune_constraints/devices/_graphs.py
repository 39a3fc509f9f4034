"""Replaying a training step as a CUDA graph, which launches all its kernels in one call.

A graph holds the addresses of its tensors, and freezes whatever the step decided in Python. So a
step keeps its state in tensors that it updates in place, and each shape of input has its own graph.
The first step of a shape fills the caches, the second is watched for what no graph can do and then
captured, and the third is taken both ways and compared.
"""

import logging
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from tune_constraints.devices._seeding import GlobalGenerators

engine_log = logging.getLogger("tune_constraints.engine")
"""Says why training takes a slower way than it might. A worker passes it on to its driver."""

MOST_GRAPHS = 24
"""Batches of further shapes run eagerly."""

_TOLERANCE = 0.05
"""How far a replay may end from an eager step, as a share of the distance that the step moved.

Some kernels add in no fixed order, and Adam's first steps magnify that.
"""

State = Callable[[], Sequence[Sequence[Tensor]]]
"""Gives every tensor that a step changes, in groups whose values are of one scale."""


@dataclass
class _Graph:
    graph: Any
    inputs: list[Any]
    verified: bool = False

    def replay(self, inputs: Sequence[Any]) -> None:
        for static, value in zip(self.inputs, inputs, strict=True):
            if isinstance(static, Tensor):
                static.copy_(value)
        self.graph.replay()


class StepGraphs:
    """The graphs of one step, which draws from torch's global generator and from `generators`.

    Attributes:
        why_eager: Why it has given up on graphs, if it has.
    """

    def __init__(self, device: torch.device, generators: Sequence[torch.Generator]) -> None:
        self._device, self._generators = device, generators
        self._steps_by_shape: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, _Graph] = {}
        # They share their memory, as nothing that one allocates outlives its step.
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(device)
        self.why_eager: str | None = None

    def take(self, step: Callable[[Any], None], inputs: Any, state: State) -> None:
        """Do what `step(inputs)` does. `inputs` are tensors and numbers, in any containers."""
        if self.why_eager:
            step(inputs)
            return
        leaves, structure = tree_flatten(inputs)
        shape = str(structure), *(_shape_of(leaf) for leaf in leaves)
        graph = self._graphs.get(shape)
        if graph and graph.verified:
            graph.replay(leaves)
            return
        self._steps_by_shape[shape] += 1
        with torch.cuda.device(self._device):
            if graph:
                self._verify(graph, lambda: step(inputs), leaves, state)
            elif self._steps_by_shape[shape] != 2 or len(self._graphs) == MOST_GRAPHS:
                step(inputs)
            elif reason := self._why_not_capturable(lambda: step(inputs), state):
                self._give_up(reason)
            else:
                static = [leaf.clone() if isinstance(leaf, Tensor) else leaf for leaf in leaves]
                if captured := self._capture(lambda: step(tree_unflatten(static, structure))):
                    self._graphs[shape] = _Graph(captured, static)

    def _why_not_capturable(self, step: Callable[[], None], state: State) -> str | None:
        """Take the step on the capturing stream, and say why it cannot be captured, if so."""
        before, mode = _flat(state()), torch.cuda.get_sync_debug_mode()
        with self._on_capture_stream(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                step()
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        for warning in caught:
            if "called a synchronizing" in str(warning.message):
                return f"the step waits for the GPU, at {warning.filename}:{warning.lineno}"
        if [old.data_ptr() for old in before] != [new.data_ptr() for new in _flat(state())]:
            return "the step replaces a tensor of its state, and does not update it in place"
        return None

    def _capture(self, step: Callable[[], None]) -> Any:
        try:
            return self._record_graph(step, self._pool)
        except Exception as error:  # The eager step worked, so the graph is at fault.
            self._give_up(f"capturing failed ({' '.join(str(error).split())[:200]})")
        # A failed capture leaves the generators unusable, until another capture has ended.
        with suppress(RuntimeError):
            self._record_graph(lambda: torch.zeros(1, device=self._device), None)
        return None

    def _record_graph(self, step: Callable[[], object], pool: Any) -> Any:
        graph = torch.cuda.CUDAGraph()
        for generator in self._generators:
            graph.register_generator_state(generator)
        # After a failure, `torch.cuda.graph` alone would leave its stream the current one.
        with self._on_capture_stream(), torch.cuda.graph(graph, pool=pool, stream=self._stream):
            step()
        return graph

    @torch.no_grad()
    def _verify(
        self, graph: _Graph, step: Callable[[], None], inputs: Sequence[Any], state: State
    ) -> None:
        """Replay the step, restore the state, take the step eagerly, and compare the two."""
        live, global_generators = state(), GlobalGenerators()
        generators = [generator.get_state() for generator in self._generators]
        try:
            before, replayed = _copy(live), _copy(live)
        except torch.OutOfMemoryError:
            self._give_up("the GPU has no memory left to check a replay against an eager step")
        else:
            graph.replay(inputs)
            for now, old, new in zip(_flat(live), _flat(before), _flat(replayed), strict=True):
                new.copy_(now)
                now.copy_(old)
            global_generators.restore()
            for generator, saved in zip(self._generators, generators, strict=True):
                generator.set_state(saved)
        with torch.enable_grad():
            step()
        if self.why_eager:
            return
        graph.verified = all(
            _distance(eager, new) <= _TOLERANCE * _distance(eager, old)
            for eager, old, new in zip(live, before, replayed, strict=True)
        )
        if not graph.verified:
            self._give_up("a replay did not match an eager step")

    def _give_up(self, reason: str) -> None:
        self.why_eager = reason
        self._graphs.clear()
        engine_log.info("Steps run without a CUDA graph, because %s", reason)

    @contextmanager
    def _on_capture_stream(self) -> Iterator[None]:
        working = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(working)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            working.wait_stream(self._stream)


def _shape_of(leaf: Any) -> Hashable:
    return (leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else repr(leaf)


def _flat(groups: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    return [tensor for group in groups for tensor in group]


def _copy(groups: Sequence[Sequence[Tensor]]) -> list[list[Tensor]]:
    return [[tensor.clone() for tensor in group] for group in groups]


def _distance(first: Sequence[Tensor], second: Sequence[Tensor]) -> float:
    """The Euclidean distance, without the non-finite values of a trial that has diverged."""
    gaps = ((a.float() - b.float()).nan_to_num(0, 0, 0) for a, b in zip(first, second, strict=True))
    return float(sum(gap.double().square().sum() for gap in gaps)) ** 0.5
