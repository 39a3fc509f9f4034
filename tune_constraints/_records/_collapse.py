"""Which labels a collapsed model gets wrong."""

from collections import Counter

from tune_constraints._records._items import SplitOutputs

_MOST_NAMED = 3
_DROPPED_BELOW = 0.1


def explain_collapse(outputs: SplitOutputs) -> str:
    """Name the commonest labels that are hardly predicted, or else the one that is furthest off.

    It reads only counts, so it serves whatever a task means by collapse. It is empty if they agree.
    """
    predicted, gold = Counter(outputs.predicted_counts), Counter(outputs.gold_counts)
    named = [name for name, count in gold.most_common() if predicted[name] < _DROPPED_BELOW * count]
    if not named and predicted != gold:

        def gap(name: str) -> float:
            return abs(predicted[name] - gold[name]) / (predicted[name] + gold[name])

        named = [max(gold + predicted, key=gap)]
    return "; ".join(
        f"{name!r:.60} has {predicted[name]:,} of the predictions and {gold[name]:,} of the gold"
        for name in named[:_MOST_NAMED]
    )
