"""Song and Lee's 65 algorithms for a task with rules."""

from itertools import product

import torch

from tune_constraints import algorithms as a

INTEGRATIONS = [a.Static, a.Monotone, a.ProjSup, a.ProjCon, a.ProjBoth]


def paper_algorithms():
    explorations = [a.Top1(), *(a.Sampling(samples=k) for k in (1, 5, 10))]
    pairs = [*product([a.Soft(), a.Binary(), a.Real()], explorations), (a.Soft(), a.Exhaustive())]
    algorithms = [
        a.Algorithm(*pair, integration()) for pair in pairs for integration in INTEGRATIONS
    ]
    assert len(algorithms) == 65
    return algorithms


def without_weight(algorithm):
    """The same cell with lambda at 0. It draws the same dropout masks and the same samples."""
    kind = type(algorithm.integration)
    # `dual_lr` must be positive, and lambda then stays far below float32's precision.
    integration = kind(dual_lr=1e-30) if kind is a.Monotone else kind(weight=0)
    return a.Algorithm(algorithm.loss, algorithm.exploration, integration)


def cells_without_effect(algorithms, make_trainer):
    """The cells whose weights after an epoch do not depend on the constraint's weight.

    `make_trainer(algorithm)` must start from a model whose top predictions break the rules.
    """

    def trained(algorithm):
        trainer = make_trainer(algorithm)
        trainer.train_epoch()
        return torch.nn.utils.parameters_to_vector(trainer.model.parameters()).detach()

    def has_effect(algorithm):
        change = (trained(algorithm) - trained(without_weight(algorithm))).abs().max()
        return bool(change > 1e-7)  # False for NaN too.

    assert not has_effect(without_weight(algorithms[0])), "something else moves the weights"
    return [algorithm for algorithm in algorithms if not has_effect(algorithm)]
