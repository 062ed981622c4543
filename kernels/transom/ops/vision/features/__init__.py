"""Edges, corners, descriptors and tracking."""
