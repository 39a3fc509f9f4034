"""The parts from which tasks build their models."""

from tune_constraints.models._bilstm import BiLSTM, lay_out

__all__ = ["BiLSTM", "lay_out"]
