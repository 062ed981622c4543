"""A typed language for the arithmetic of one element, and its NumPy, C++ and OpenCL forms."""
