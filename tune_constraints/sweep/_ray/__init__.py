"""Everything that touches Ray's runtime."""
