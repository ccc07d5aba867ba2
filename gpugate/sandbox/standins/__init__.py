"""The only two parts of the sandbox that are not real. Each runs as a process of its own, so that it can be killed."""
