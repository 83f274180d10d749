"""Linear algebra and quadrature, with no knowledge of kernels or data."""
