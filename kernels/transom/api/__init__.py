"""The in-process interface: a function per kernel, and what describes them."""
