"""A user's task and integration, written against the public interface."""

from torch import nn
from wiring import CAUSES, PARTS, SENSORS, machines

from tune_constraints.algorithms import GradientIntegration
from tune_constraints.constraints import Is, Rule
from tune_constraints.core import Settings
from tune_constraints.training import Data, Task


class Machines(Task):
    class Options(Settings):
        hidden: int = 4

    model_options = ("hidden",)

    def load(self, context):
        return Data(
            machines(48, seed=0),
            machines(64, seed=1),
            machines(64, seed=2),
            unlabelled={"x": machines(48, seed=3)["x"]},
            info={"causes": CAUSES},
        )

    def model(self, info):
        hidden = self.options.hidden
        layers = nn.Linear(SENSORS, hidden), nn.Tanh(), nn.Linear(hidden, 2 * PARTS)
        return nn.Sequential(*layers, nn.Unflatten(1, (PARTS, 2)))

    def constraints(self, info):
        causes, effects = zip(*info["causes"], strict=True)
        return [Rule("spread", Is(1, at=causes) >> Is(1, at=effects))]

    def extra_metrics(self, predictions):
        predicted, gold = predictions.paired()
        return {"recall": float((predicted * gold).sum() / gold.sum())}


class Clipped(GradientIntegration):
    name = "clipped"

    def combine(self, g_sup, g_con):
        return g_sup + self.options.weight * g_con.clamp(-0.1, 0.1)
