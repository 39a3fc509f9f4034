"""The learning rate's course over a stage of training, as `train.schedule` names it."""

import math

from tune_constraints.core import TrainOptions


def lr_factor(options: TrainOptions, steps: int, step: int) -> float:
    """What `lr` is multiplied by at `step`, counted from 0, of a stage of `steps` steps.

    It rises from 0 over the first `schedule_warmup` of the steps, and then stays or falls to 0, as
    in the schedules of `transformers`.
    """
    rising = math.ceil(options.schedule_warmup * steps)
    if step < rising:
        return step / rising
    if options.schedule == "constant":
        return 1.0
    falling = max(1, steps - rising)
    if options.schedule == "linear":
        return (steps - step) / falling
    return 0.5 * (1 + math.cos(math.pi * (step - rising) / falling))
