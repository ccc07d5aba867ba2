"""What each command reads and prints. Kept apart from the command lines, so that `--help` imports none of it."""
