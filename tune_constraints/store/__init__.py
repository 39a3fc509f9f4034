"""It exports nothing, and stays importable for older programs. `load_results` reads a sweep."""
