"""The documented functions, one module each, so that a command imports only its own."""
