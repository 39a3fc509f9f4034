"""A helper module, which a sweep must carry along with the task that imports it."""

import torch

PARTS, SENSORS = 3, 4
# When the first part of a pair fails, so does the second.
CAUSES = [[0, 1], [1, 2]]


def machines(count, seed):
    readings = torch.randn(count, SENSORS, generator=torch.Generator().manual_seed(seed))
    wear = readings[:, :1] + readings[:, 1:2] / 2
    return {"x": readings, "y": (wear > torch.tensor([0.6, 0.0, -0.6])).long()}
