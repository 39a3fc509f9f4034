"""The CUDA tests and the GPU benchmarks, for a machine with no network, corpora or Ray."""
