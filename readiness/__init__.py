"""The DaemonSet process: turns kubelet evidence into a report, a taint and a condition."""
