"""A table of six conditions whose gains are known."""

import json
from itertools import product

import pandas as pd

LIMIT, RULES = "task.data.train.limit", "task.rules"
BASE = {500: 0.50, 2000: 0.60, 8000: 0.70}
GAIN = {500: 0.08, 2000: 0.04, 8000: 0.01}
BONUS = {"minervini": 0.0, "li": 0.02}
SEED_LUCK = {0: 0.0, 1: -0.03, 2: 0.0, 3: 0.03}
TEST_DROP = 0.005


def ablation():
    """Performance equals satisfaction, so it is also H-beta. Configurations keep their ids.

    Every trial of a seed shares its luck, which only pairing removes. Test figures are lower by
    `TEST_DROP` for constrained trials, and `static` has noise that sums to 0 over its seeds.
    """
    rows = []
    for limit, rules, seed in product(BASE, BONUS, SEED_LUCK):
        base = BASE[limit] + SEED_LUCK[seed]
        gained = base + GAIN[limit] + BONUS[rules]
        noise = SEED_LUCK[seed] / 30
        for config, integration, logic, score, test in [
            ("c0ffee00", None, None, base, base),
            ("c0ffee01", "static", "product", gained + noise, gained + noise - TEST_DROP),
            ("c0ffee02", "static", "godel", gained - 0.004, gained + 0.1),
            ("c0ffee03", "monotone", "product", gained - 0.006, gained - 0.006 - TEST_DROP),
            ("c0ffee04", "monotone", "godel", gained - 0.009, gained - 0.009 - TEST_DROP),
        ]:
            rows.append(
                {
                    "trial": f"t{len(rows):04}",
                    "config": config,
                    "task": "nli",
                    "stage": "confirm" if seed else "search",
                    "seed": seed,
                    LIMIT: limit,
                    RULES: rules,
                    "loss": "soft" if integration else "none",
                    "exploration": "top1" if integration else None,
                    "integration": integration,
                    "logic": logic,
                    "lr": 0.001,
                    "performance": score,
                    "violation": 1 - score,
                    "test_performance": test,
                    "test_violation": 1 - test,
                    "sweep": f"labels/{limit}-{rules}",
                    "setup": f"setup{limit}{rules}",
                    "setting_columns": json.dumps(["logic", "lr"]),
                    "condition_columns": json.dumps([LIMIT, RULES]),
                }
            )
    return pd.DataFrame(rows)
