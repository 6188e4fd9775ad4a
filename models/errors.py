"""The error of an invalid model configuration."""

_MAX_SUMMARY_LINES = 2
_MAX_SUMMARY_LENGTH = 300


class BackboneError(ValueError):
    """The backbone or its decoder cannot be built with the given arguments."""


def summarize_error(error: Exception) -> str:
    """Return the start of a third-party error's message as one line."""
    message = str(error).strip() or type(error).__name__
    return " ".join(message.splitlines()[:_MAX_SUMMARY_LINES])[:_MAX_SUMMARY_LENGTH]
