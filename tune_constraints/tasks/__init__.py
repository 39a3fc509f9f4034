"""The built-in tasks. Sweep files name them; they use the same interface as a user's task."""

from tune_constraints.tasks._registry import BUILT_IN_TASKS, built_in_task

__all__ = ["BUILT_IN_TASKS", "built_in_task"]
