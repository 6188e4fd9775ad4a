"""Infrastructure that every package uses. Nothing here knows about data sets."""
