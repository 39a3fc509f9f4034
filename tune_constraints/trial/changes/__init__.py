"""What trials were measured under, and whether a new run may join them."""
