"""Work that a sweep's driver hands to other processes, so that it holds no GPU itself."""

from abc import ABC, abstractmethod
from typing import Any


class GpuJob(ABC):
    """A function for `LoadContext.map` that is known to pickle, and uses a GPU if it sees one."""

    @abstractmethod
    def __call__(self, shard: Any) -> Any:
        """The result for one shard."""
