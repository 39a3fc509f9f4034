"""A sweep's folder: manifest, ledger, checkpoints and lock."""
