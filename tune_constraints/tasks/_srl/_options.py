"""The keys under `task` for SRL."""

from typing import Literal

from pydantic import Field

from tune_constraints.core import ModelName, Settings
from tune_constraints.data import Sources


class SRLData(Settings):
    """CoNLL-2012 files or folders. Samples of one file share no sentence."""

    train: Sources
    validation: Sources
    test: Sources | None = None
    unlabelled: Sources | None = None


class SRLOptions(Settings):
    """docs/tasks.md describes each option."""

    data: SRLData
    encoder: ModelName = "FacebookAI/roberta-base"
    revision: str | None = None
    layer: int = -1
    head: Literal["mlp", "bilstm"] = "mlp"
    hidden: int = Field(128, ge=2, le=65_536)
    dropout: float = Field(0.2, ge=0, lt=1)
