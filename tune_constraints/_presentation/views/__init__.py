"""Narrow versions of the analysis's tables, for the terminal and the report."""
