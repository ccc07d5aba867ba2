"""The in-memory view of GPU capacity. Pure: state and a time in, a verdict out."""
