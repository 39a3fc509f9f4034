"""Exporting a trial's model, and running the export."""

from tune_constraints.trial._export import export_model
from tune_constraints.trial._method import load_method
from tune_constraints.trial._predictor import ExportedModel, load_model
from tune_constraints.trial._recomputing import outputs_from_weights

__all__ = ["ExportedModel", "export_model", "load_method", "load_model", "outputs_from_weights"]
