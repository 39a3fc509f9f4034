"""Which GPUs torch can use, how tensors reach them, and how steps are replayed on them."""
