"""The HTTP API: our own routes, and those of the Open Inference Protocol."""
