"""The gpugate command, also installed as kubectl-gpugate."""
