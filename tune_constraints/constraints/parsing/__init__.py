"""Rules written as text."""
