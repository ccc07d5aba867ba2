"""What `gpugate demo` plays: each scene runs on a stock cluster and on a gated one, at the same time."""
