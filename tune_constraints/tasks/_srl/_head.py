"""The tagger on top of the frozen word features."""

import torch
from torch import Tensor, nn

from tune_constraints.constraints import Batch
from tune_constraints.data import SRL_TAGS
from tune_constraints.models import BiLSTM
from tune_constraints.tasks._srl._frames import MAX_DISTANCE
from tune_constraints.tasks._srl._options import SRLOptions

# Without it, hundreds of word features outweigh the one-hot distance, and outpace it under Adam.
_DISTANCE_SCALE = 3.0


class Tagger(nn.Module):
    """Two linear layers, with or without a BiLSTM between them.

    The first reads a word's features, its predicate's, and their distance as a one-hot vector. It
    is applied in those three blocks, so that each predicate is projected once.
    """

    def __init__(self, width: int, options: SRLOptions) -> None:
        super().__init__()
        hidden = options.hidden
        self.word = nn.Linear(width, hidden)
        self.predicate = nn.Linear(width, hidden, bias=False)
        self.distance = nn.Embedding(2 * MAX_DISTANCE + 1, hidden)
        self.dropout = options.dropout
        self.lstm = BiLSTM(hidden, hidden // 2) if options.head == "bilstm" else None
        self.output = nn.Linear(hidden // 2 * 2 if self.lstm else hidden, len(SRL_TAGS))

    def forward(self, batch: Batch) -> Tensor:
        """Logits [W, tags] for the real words of a batch from `collate_frames`."""
        predicates = self.predicate(batch["predicates"]).index_select(0, batch["owners"])
        distances = (_DISTANCE_SCALE * self.distance.weight).index_select(0, batch["distances"])
        states = (self.word(batch["words"]) + predicates + distances).relu_()
        if self.training and self.dropout:
            # On a CPU, `nn.Dropout` takes over twice as long to draw its mask.
            kept = torch.rand_like(states, dtype=torch.float32).ge_(self.dropout)
            states = states * kept.div_(1 - self.dropout)
        if self.lstm is not None:
            states = self.lstm(states, batch["gaps"], batch["places"])
        return self.output(states)
