"""Sending data that holds objects of the user's classes, such as a torch Dataset."""

import ray
import ray.cloudpickle

from tune_constraints._planning import Recipe
from tune_constraints.core import InputError
from tune_constraints.training import Data


def send_classes_by_value(recipe: Recipe) -> None:
    """Have Ray pickle the user's classes whole: a worker may get the data before the files."""
    for module in recipe.modules:
        ray.cloudpickle.register_pickle_by_value(module)


def put_data(recipe: Recipe, data: Data) -> ray.ObjectRef:
    """Move the data into Ray's object store."""
    send_classes_by_value(recipe)
    try:
        return ray.put(data)
    except TypeError as error:  # Ray gives every failure to pickle as this.
        raise InputError(
            f"the data cannot be sent to workers: {error.__cause__ or error}. A data set must "
            "pickle, so open its files in __getitem__ and not in __init__."
        ) from None
