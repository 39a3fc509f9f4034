"""A split's examples: where they come from, and how their rows are read."""
