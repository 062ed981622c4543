"""What operators rely on: keys, metrics, logs, readiness, workers and shutdown."""
