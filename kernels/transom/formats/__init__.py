"""Bytes to requests and tensors, and back. The server, client and command line share these."""
