import os
from unittest import mock

import pytest

from tune_constraints.devices._seeding import keeping_generators


@pytest.fixture(autouse=True)
def _leave_no_global_state():
    """Accelerate keeps one precision for a whole process, and both frameworks set variables."""
    from accelerate.state import AcceleratorState

    with mock.patch.dict(os.environ), keeping_generators():
        yield
    AcceleratorState._reset_state(reset_partial_state=True)
