"""The constrained step in a plain PyTorch loop, with no trainer and no Ray.

A model grades a reading against three thresholds. Whatever is above a higher threshold must be
above the lower ones too.
"""

import torch
from torch import nn

from tune_constraints.algorithms import Algorithm, Binary, Monotone, Sampling
from tune_constraints.constraints import Factorised, Group, Is, Rule

ordered = Group([Rule("ordered", Is(1, at=[1, 2]) >> Is(1, at=[0, 1]))])


def readings(count):
    x = torch.randn(count, 8)
    level = x[:, :1] + 0.7 * torch.randn(count, 1)
    return x, (level > torch.tensor([-0.5, 0.0, 0.5])).long()


def train(constrained):
    torch.manual_seed(0)
    (x, y), (unlabelled, _), (test_x, test_y) = readings(100), readings(2000), readings(2000)
    model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 6), nn.Unflatten(1, (3, 2)))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    algorithm = Algorithm(Binary(control_variate=True), Sampling(samples=10), Monotone(dual_lr=0.2))

    for _ in range(300):
        optimizer.zero_grad()
        supervised = nn.functional.cross_entropy(model(x).flatten(0, 1), y.flatten())
        if constrained:
            output = Factorised(model(unlabelled[torch.randint(2000, (128,))]))
            terms = algorithm.terms([ordered], output, source="unlabelled")
            algorithm.backward(supervised, terms, model.parameters())
        else:
            supervised.backward()
        optimizer.step()

    predicted = Factorised(model(test_x)).top1().labels  # [1 draw, batch, 3 thresholds]
    return (predicted == test_y).float().mean(), ordered.violated(predicted, {}).float().mean()


if __name__ == "__main__":
    for name, constrained in (("baseline", False), ("constrained", True)):
        accuracy, violation = train(constrained)
        print(f"{name}: accuracy {accuracy:.3f}, violation {violation:.3f}")
