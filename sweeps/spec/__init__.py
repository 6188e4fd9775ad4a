"""The spec: its schema, YAML loading and writing, validation against the data, and recipes."""
