"""Why a pod waits, why a rollout is stuck, and what would free it. Pure."""
