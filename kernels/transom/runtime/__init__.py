"""From a request to its results: plans, prepared calls and the scheduler."""
