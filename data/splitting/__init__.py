"""Groups, duplicates, splits and leak checks."""
