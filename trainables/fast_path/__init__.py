"""The training step on a GPU: resident data, fused kernels, compilation and CUDA graphs."""
