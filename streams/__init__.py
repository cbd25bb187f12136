"""The built-in streams: one YAML file per stream, found by its file name."""
