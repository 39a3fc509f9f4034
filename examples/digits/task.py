"""An image task: say which digit a picture shows, whether it is odd, and whether it has a loop.

It shows a torch Dataset, augmentation, batch normalisation and metrics that read probabilities.
Run it with `tune-constraints run sweep.yaml`. The images come with scikit-learn.
"""

import torch
from sklearn.datasets import load_digits
from sklearn.metrics import average_precision_score, matthews_corrcoef
from torch import nn
from torch.utils.data import Dataset

from tune_constraints.constraints import AtMostOne, Exists, Is, Rule
from tune_constraints.core import Settings
from tune_constraints.training import Data, Task

# The model answers twelve questions with no or yes: one for each digit, and these two.
DIGITS, ODD, LOOP = list(range(10)), 10, 11
HAVE = {ODD: [1, 3, 5, 7, 9], LOOP: [0, 6, 8, 9]}
YES = 1


class Images(Dataset):
    """Any map-style Dataset will do. This one could as well open a file for each example."""

    def __init__(self, images, digits=None):
        self.images, self.digits = images, digits

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        example = {"x": self.images[index] / 16}
        if self.digits is not None:
            digit = self.digits[index]
            answers = [digit == each for each in DIGITS] + [digit in HAVE[ODD], digit in HAVE[LOOP]]
            example["y"] = [int(answer) for answer in answers]
        return example


class Digits(Task):
    class Options(Settings):
        labelled: int = 129
        noise: float = 0.1

    model_options = ("noise",)
    metric_scales = {"mcc": (-1, 1)}  # Its worst and best. Average precision needs none.

    def load(self, context):
        found = load_digits()
        order = torch.randperm(len(found.target), generator=torch.Generator().manual_seed(0))
        images, digits = found.images[order], found.target[order]
        end = 800 + self.options.labelled
        return Data(
            validation=Images(images[:400], digits[:400]),
            test=Images(images[400:800], digits[400:800]),
            train=Images(images[800:end], digits[800:end]),
            unlabelled=Images(images[end:]),
        )

    def collate(self, rows, shared, training=False):
        """Training sees noisy images, each moved by up to a pixel. Evaluation sees them plain."""
        if not training:
            return rows
        framed = nn.functional.pad(rows["x"], (1, 1, 1, 1))
        corners = torch.randint(3, (len(framed), 2)).tolist()
        moved = torch.stack(
            [
                image[top : top + 8, left : left + 8]
                for image, (top, left) in zip(framed, corners, strict=True)
            ]
        )
        return {**rows, "x": moved + self.options.noise * torch.randn_like(moved)}

    def model(self, info):
        """From images [batch, 8, 8] to logits [batch, 12 questions, no or yes]."""
        return nn.Sequential(
            nn.Unflatten(1, (1, 8)),
            nn.Conv2d(1, 16, 3),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(16 * 3 * 3, 64),
            nn.BatchNorm1d(64),
            nn.ReLU(),
            nn.Linear(64, 24),
            nn.Unflatten(1, (12, 2)),
        )

    def constraints(self, info):
        a_digit = Is(YES, at=DIGITS)
        rules = [Rule("one_digit", Exists(a_digit) & AtMostOne(a_digit))]
        for name, question in (("odd", ODD), ("loop", LOOP)):
            has = Is(YES, at=question)
            others = [digit for digit in DIGITS if digit not in HAVE[question]]
            rules += [
                Rule(f"is_{name}", Is(YES, at=HAVE[question]) >> has, group="shape"),
                Rule(f"is_not_{name}", Is(YES, at=others) >> ~has, group="shape"),
            ]
        return rules

    def extra_metrics(self, predictions):
        predicted, gold = predictions.paired()
        yes = predictions.probabilities[:, :, YES]
        return {
            "mcc": matthews_corrcoef(gold, predicted),
            "average_precision": average_precision_score(predictions.gold, yes),
        }
