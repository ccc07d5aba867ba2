"""Metrics, traces and logs, the same in every process."""
