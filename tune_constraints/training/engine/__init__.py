"""Training steps over a first axis of trials, of which a single trial is the case of one."""
