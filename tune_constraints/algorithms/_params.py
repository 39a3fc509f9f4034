"""Reading an algorithm's parts from a trial's flat parameters, or from its row of the results."""

from collections.abc import Mapping, Sequence
from types import NoneType
from typing import Any, get_args

import numpy as np

from tune_constraints.algorithms._base import AxisValue
from tune_constraints.algorithms._registry import BASES, built_in_values
from tune_constraints.core import InputError
from tune_constraints.core._errors import unknown

_GROUP_WEIGHTS = "group_weights."


def drop_missing_values(params: Mapping[str, Any]) -> dict[str, Any]:
    """Python values, without the NaN and NA that a table has where an option does not apply."""
    values = {k: v.item() if isinstance(v, np.generic) else v for k, v in params.items()}
    # NaN is not equal to itself, and comparing pandas' NA gives NA.
    return {key: value for key, value in values.items() if (value == value) is True}


def read_part(axis: str, params: Mapping[str, Any], classes: Sequence[type[AxisValue]]) -> Any:
    """The value that `params` names on `axis`, with the options that `params` gives it."""
    known = built_in_values(axis)
    known |= {cls.name: cls for cls in classes if issubclass(cls, BASES[axis])}
    if params.get(axis) not in known:
        raise InputError(
            f"{axis}: {unknown('value', params.get(axis), list(known))} "
            "(give a class of your own in `classes`)"
        )
    cls = known[params[axis]]
    options = {}
    for key, field in cls.Options.model_fields.items():
        # `DataFrame.to_dict` writes a blank as None, which only some options take as a value.
        takes_none = field.annotation is Any or NoneType in get_args(field.annotation)
        if key in params and (params[key] is not None or takes_none):
            options[key] = params[key]
    return cls(**options)


def read_group_weights(params: Mapping[str, Any]) -> dict[str, float]:
    return {
        key.removeprefix(_GROUP_WEIGHTS): value
        for key, value in params.items()
        if key.startswith(_GROUP_WEIGHTS) and value is not None
    }
