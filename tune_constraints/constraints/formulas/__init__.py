"""Formulas over predicted labels, and the rules that are built from them for common cases."""
