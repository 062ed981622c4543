"""Image kernels."""
