"""The truth of a formula: on decoded labels, or on probabilities under a soft logic."""
