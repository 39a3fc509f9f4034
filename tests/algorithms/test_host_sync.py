"""No loss or integration reads a tensor's value on the host, which would stall a GPU."""

import itertools
from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.constraints.logics.test_logics import FORMULAS
from tests.constraints.oracle import SEMANTICS, group_of, random_logits
from tests.training.toy import soft, trainer
from tune_constraints import algorithms as a
from tune_constraints.constraints import EACH, Factorised, Group, Is, Program

RULES, FIXED = group_of(*FORMULAS), group_of(Is(1, at=0) >> Is(2, at=1))
PROGRAM = Group([Program("even", lambda batch, y: y.sum(-1) % 2)])
DECODING = [a.Top1(), a.Sampling(samples=3)]
CELLS = [
    *((a.Soft(**semantics.model_dump()), a.Exhaustive(), [RULES]) for semantics in SEMANTICS),
    *((a.Soft(), exploration, [RULES]) for exploration in DECODING),
    *itertools.product(
        [a.Binary(), a.Real(control_variate=True)], DECODING, [[RULES, FIXED, PROGRAM]]
    ),
    (a.Exact(), a.Exhaustive(), [FIXED, PROGRAM, group_of(Is(0, at=EACH) >> Is(1, at=EACH - 1))]),
]
INTEGRATIONS = [a.Static, a.Monotone, a.PrimalDual, a.ProjSup, a.ProjCon, a.ProjBoth]


class NoHostReads(TorchDispatchMode):
    """Fails on any operator whose result, or the shape of it, depends on values."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        dynamic = torch.Tag.dynamic_output_shape in func.tags
        if func is torch.ops.aten.index.Tensor:
            dynamic = any(index is not None and index.dtype == torch.bool for index in args[1])
        if dynamic or torch.Tag.data_dependent_output in func.tags:
            raise RuntimeError(f"{func} is a synchronizing operation")
        return func(*args, **(kwargs or {}))


class CountsReads(TorchDispatchMode):
    reads = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.reads += torch.Tag.data_dependent_output in func.tags
        return func(*args, **(kwargs or {}))


@contextmanager
def cuda_never_waits():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


GUARDS = pytest.mark.parametrize(
    ("device", "guard"),
    [("cpu", NoHostReads), pytest.param("cuda", cuda_never_waits, marks=pytest.mark.cuda)],
)


def inputs(device):
    mask = torch.tensor([[1, 1, 1, 1], [1, 1, 1, 0], [1, 0, 1, 1]]).bool()
    return random_logits(3, 4, 3).float().to(device).requires_grad_(), mask.to(device)


def step(loss, exploration, groups, integration, logits, mask):
    output = Factorised(logits, mask)
    draws = exploration.explore(output)
    terms = {str(i): loss(group, output, draws) for i, group in enumerate(groups)}
    logits.grad = None
    integration.backward(-output.log_probs[..., 0].mean(), terms, [logits])
    return logits.grad


@GUARDS
def test_losses_do_not_wait_for_the_host(device, guard):
    logits, mask = inputs(device)
    for cell in CELLS:
        step(*cell, a.Static(), logits, mask)  # A rule copies its indices to the device once.
        with guard():
            step(*cell, a.Static(), logits, mask)


@GUARDS
@pytest.mark.parametrize("kind", INTEGRATIONS)
def test_integrations_do_not_wait_for_the_host(device, guard, kind):
    arguments = a.Binary(), a.Sampling(), [FIXED], kind(), *inputs(device)
    step(*arguments)
    with guard():
        step(*arguments)
        step(*arguments)


@GUARDS
@pytest.mark.parametrize(
    "read", [lambda x: x.sum().item(), lambda x: bool(x[0] > 0), lambda x: x[x > 0], torch.nonzero]
)
def test_the_guard_notices_a_read(device, guard, read):
    values = torch.ones(3, device=device)
    with pytest.raises(RuntimeError, match="synchronizing"), guard():
        read(values)


@pytest.mark.parametrize("kind", INTEGRATIONS)
def test_the_trainer_reads_values_once_an_epoch_and_not_once_a_step(kind):
    def reads(batch_size):
        run = trainer(soft(kind()), batch_size=batch_size, accumulate=2, clip_norm=1)
        with CountsReads() as counter:
            run.train_epoch()
        return counter.reads

    assert reads(batch_size=24) == reads(batch_size=4)


def test_steps_run_on_a_device_that_holds_no_values():
    logits, mask = inputs("meta")
    for cell, kind in zip(CELLS, itertools.cycle(INTEGRATIONS)):
        assert step(*cell, kind(), logits, mask).is_meta
    with pytest.raises(NotImplementedError, match="meta tensor"):
        logits.tolist()


@pytest.mark.cuda
@pytest.mark.parametrize("kind", INTEGRATIONS)
def test_a_gpu_gives_the_gradients_of_the_cpu(kind):
    for cell in (cell for cell in CELLS if not isinstance(cell[1], a.Sampling)):
        found = []
        for device in ("cpu", "cuda"):
            arguments = *cell, kind(), *inputs(device)
            step(*arguments)
            found.append(step(*arguments).cpu())
        assert torch.allclose(*found, atol=1e-4)
