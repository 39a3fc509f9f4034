"""Rules that the training labels obey, for `check --suggest`."""
