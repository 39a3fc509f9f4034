"""Training steps for a stack: one trial, or several whose weights have a first axis of trials."""
