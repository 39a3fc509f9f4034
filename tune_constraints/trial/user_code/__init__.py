"""The user's own classes and functions: from files, installed modules and notebooks."""
