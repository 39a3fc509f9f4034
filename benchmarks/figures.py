"""What a benchmark returns, and how two sides are timed in one run."""

import time
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Figure:
    """One row of the table: a `value`, what it was worked out from, and any bound on it."""

    measure: str
    value: float
    detail: str
    form: str = "{:.2f}x"
    at_least: float | None = None
    at_most: float | None = None
    cut_short: bool = False
    """The measurement was given up at `value`, so the true figure is higher."""

    def row(self):
        target = ""
        if self.at_least is not None:
            target = _verdict("at least", self.form, self.at_least, self.value >= self.at_least)
        elif self.at_most is not None:
            target = _verdict("at most", self.form, self.at_most, self.value <= self.at_most)
        value = self.form.format(self.value)
        if self.cut_short:
            value = f"over {value}"
        return f"| {self.measure} | {value} | {target} | {self.detail} |"


HEADER = "| Measure | Figure | Target | From |\n| --- | --- | --- | --- |"


def _verdict(relation, form, bound, met):
    return f"{relation} {form.format(bound)}: {'met' if met else '**missed**'}"


def in_turns(sides, repeats):
    """What each side returns, `repeats` times. They take turns, so that a drift reaches all."""
    found = {name: [] for name in sides}
    for repeat in range(repeats):
        for name in reversed(sides) if repeat % 2 else sides:
            found[name].append(sides[name]())
    return found


def medians(sides, repeats):
    return {name: median(values) for name, values in in_turns(sides, repeats).items()}


def timed(action, calls=1):
    """A function that returns the seconds that one call of `action` takes."""

    def measure():
        started = time.perf_counter()
        for _ in range(calls):
            action()
        return (time.perf_counter() - started) / calls

    return measure
