"""Our AdamW against torch's own class."""

import subprocess
import sys

import torch

from tests.internals import Optimiser
from tune_constraints.core import TrainOptions


def test_it_matches_torch_bit_for_bit_across_a_reload_and_skips_what_has_no_gradient():
    generator = torch.Generator().manual_seed(0)
    start = [torch.randn(4, 3, generator=generator).T, torch.randn(5, generator=generator)]
    ours, theirs = ([value.clone().requires_grad_() for value in start] for _ in range(2))
    optimiser = Optimiser(ours, TrainOptions(weight_decay=0.1))
    reference = torch.optim.AdamW(theirs, 0.05, weight_decay=0.1, fused=True)
    for step in range(6):
        optimiser.zero_grad()
        reference.zero_grad()
        for matrix, vector in ours, theirs:
            (matrix.sin().sum() + (vector.square().sum() if step % 3 else 0)).backward()
        optimiser.step(0.05)
        reference.step()
        saved = {key: value.contiguous() for key, value in optimiser.state_dict().items()}
        optimiser = Optimiser(ours, TrainOptions(weight_decay=0.1))
        optimiser.load_state_dict(saved)
    assert all(map(torch.equal, ours, theirs))
    assert not any(map(torch.equal, ours, start))
    assert (saved["0.step"], saved["1.step"]) == (6, 4)


def test_training_does_not_import_the_compiler():
    program = "from tests.training.toy import *; import sys; train(trainer(None), 1); "
    program += "assert 'torch._dynamo' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_gradient_may_be_laid_out_unlike_its_parameter():
    parameter = torch.zeros(2, 3).T.requires_grad_()
    parameter.grad = torch.tensor([[1.0, -1], [1, -1], [1, -1]])
    Optimiser([parameter], TrainOptions()).step(0.1)
    torch.testing.assert_close(parameter.detach(), -0.1 * parameter.grad)
