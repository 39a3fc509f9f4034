"""Usable GPUs, copying tensors to them, CUDA graphs and random seeds."""
