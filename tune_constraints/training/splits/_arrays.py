"""Plain arrays, of which every trial on a node can share one copy."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tune_constraints.core import InputError

Arrays = dict[str, np.ndarray]


def as_tensors(arrays: Arrays) -> dict[str, Tensor]:
    """Views of the arrays, without a copy. Nothing may write to them."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


def as_arrays(values: Mapping[str, Any]) -> Arrays:
    """Contiguous numeric arrays, with float64 cut to float32."""
    if not isinstance(values, Mapping):
        raise InputError(f"expected a dict of arrays, found {type(values).__name__}")
    arrays = {}
    for name, value in values.items():
        try:
            array = value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)
        except ValueError:
            raise InputError(f"the rows of {name!r} differ in length; pad them") from None
        if array.dtype.kind not in "biuf":
            raise InputError(f"{name!r} must be an array of numbers, found dtype {array.dtype}")
        dtype = np.float32 if array.dtype == np.float64 else None
        arrays[name] = np.asarray(array, dtype=dtype, order="C")
    return arrays
