"""Rollouts that wait for their own GPUs: one adapter for each workload kind, over one piece of reasoning."""
