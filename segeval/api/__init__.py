"""Each command as a function: the only orchestration."""
