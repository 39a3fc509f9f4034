"""News from workers to the driver that Tune does not carry: where they are, and long epochs."""

import json
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import ray

from tune_constraints._ray._internals import delete_note, get_note, put_note, read_notes
from tune_constraints._ray._messages import Changes
from tune_constraints._search import Place
from tune_constraints._store import EpochProgress

EVERY_SECONDS = 2.0
"""How often a worker posts and the driver looks. A shorter epoch posts nothing."""


class Whereabouts(NamedTuple):
    """Where a trial runs, and the path there of its worker's `StackFile`."""

    place: Place
    device: str
    stack_file: str


class Board:
    """One run's notes in the cluster's key-value store. It is sent to the workers."""

    def __init__(self) -> None:
        self._prefix = f"{uuid.uuid4().hex}/"

    def check_in(self, tune_id: str, whereabouts: Whereabouts) -> None:
        """Say where a trial of Tune's runs, before anything there can kill its worker."""
        with suppress(ray.exceptions.RayError):
            put_note(f"at/{self._prefix}{tune_id}", json.dumps(whereabouts))

    def whereabouts(self, tune_id: str) -> Whereabouts | None:
        """None if its worker has not checked in."""
        note = get_note(f"at/{self._prefix}{tune_id}")
        if note is None:
            return None
        place, device, stack_file = json.loads(note)
        return Whereabouts(Place(*place), device, stack_file)

    def take_whereabouts(self, tune_id: str) -> Whereabouts | None:
        """Like `whereabouts`, for a trial that is over: the note is removed."""
        found = self.whereabouts(tune_id)
        delete_note(f"at/{self._prefix}{tune_id}")
        return found

    def change(self, tune_id: str, changes: Changes) -> None:
        """Tell a cohort's worker which trials leave and which join. Tune can only stop them all."""
        put_note(f"changes/{self._prefix}{tune_id}", json.dumps(changes))

    def take_changes(self, tune_id: str) -> Changes:
        """What `change` said last, if it has not been taken."""
        key = f"changes/{self._prefix}{tune_id}"
        if not (note := get_note(key)):
            return Changes([], [])
        delete_note(key)
        return Changes.of(note)

    @contextmanager
    def posting(self, trial: str) -> Iterator[Callable[[int, int, int], None]]:
        """Give a function to call with the epoch, the step and the steps, after each step."""
        started = last = time.monotonic()

        def post(epoch: int, step: int, steps: int) -> None:
            nonlocal last
            now = time.monotonic()
            if now - last >= EVERY_SECONDS or (step == steps and last != started):
                last = now
                note = json.dumps(EpochProgress(epoch, step, steps, now - started))
                with suppress(ray.exceptions.RayError):  # No trial fails for want of this.
                    put_note(self._prefix + trial, note)

        yield post
        if last != started:
            with suppress(ray.exceptions.RayError):
                delete_note(self._prefix + trial)

    def read(self) -> dict[str, EpochProgress]:
        """The latest note of each trial that is in a long epoch."""
        return {
            key.removeprefix(self._prefix): EpochProgress(*json.loads(note))
            for key, note in read_notes(self._prefix).items()
        }
