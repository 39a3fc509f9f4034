"""Turning a class that a notebook or a script defines into a file that can run elsewhere."""
