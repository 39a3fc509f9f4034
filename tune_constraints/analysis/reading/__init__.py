"""From sweep folders and table files to one DataFrame."""
