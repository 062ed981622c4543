"""Admitting, preparing and running requests, whichever transport brought them."""
