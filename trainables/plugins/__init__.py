"""Tasks, losses, metrics and decoders from the user's own files."""
