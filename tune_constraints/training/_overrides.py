"""Which class of a task overrides a method, for hooks that must be overridden together."""

from tune_constraints.training._task import Task


def overridden_after(task: Task, method: str, companion: str) -> bool:
    """Whether `method` comes from a subclass of the class that last set `companion`."""
    return _depth(task, method) < _depth(task, companion)


def overrides(task: Task, method: str) -> bool:
    return getattr(getattr(task, method), "__func__", None) is not getattr(Task, method)


def _depth(task: Task, name: str) -> int:
    """How far up the task's classes `name` is written, from 0 for the instance itself."""
    return next(at for at, owner in enumerate([task, *type(task).__mro__]) if name in vars(owner))
