"""The reaper, which no stack declares or owns."""
