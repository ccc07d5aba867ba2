"""The kube-scheduler extender: filter, prioritize and preempt on confirmed capacity."""
