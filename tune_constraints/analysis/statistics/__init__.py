"""Rankings, intervals and the verdict."""
