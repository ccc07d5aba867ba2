"""What the gpugate processes share, and the CLI."""
