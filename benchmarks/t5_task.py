"""t5-small on random tokens, with low-rank adapters or whole. Only its checkpoints matter."""

import torch
from torch import nn
from transformers import T5ForConditionalGeneration

from tune_constraints.constraints import Factorised, Is, Rule
from tune_constraints.core import Settings
from tune_constraints.training import Data, Task


class LowRank(nn.Module):
    def __init__(self, frozen, rank):
        super().__init__()
        self.frozen = frozen
        self.down = nn.Linear(frozen.in_features, rank, bias=False)
        self.up = nn.Linear(rank, frozen.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x):
        return self.frozen(x) + self.up(self.down(x))


class T5(Task):
    class Options(Settings):
        rank: int = 4  # Of the adapters on every query and value. With 0, all the weights train.

    def load(self, context):
        x = torch.randint(3, 1000, (4, 4), generator=torch.Generator().manual_seed(0))
        return Data({"x": x, "y": x[:, :2] % 2}, {"x": x, "y": x[:, 2:] % 2})

    def model(self, info):
        model = T5ForConditionalGeneration.from_pretrained("google-t5/t5-small")
        if rank := self.options.rank:
            model.requires_grad_(False)
            for attention in [module for module in model.modules() if hasattr(module, "q")]:
                attention.q, attention.v = LowRank(attention.q, rank), LowRank(attention.v, rank)
        return model

    def constraints(self, info):
        return [Rule("order", Is(1, at=0) >> Is(1, at=1))]

    def forward(self, model, batch):
        logits = model(batch["x"], decoder_input_ids=batch["x"][:, :2]).logits
        return Factorised(logits[:, :, :2])
