"""The name under which the tests of corrections import the BiLSTM."""

from tune_constraints.models import BiLSTM

__all__ = ["BiLSTM"]
