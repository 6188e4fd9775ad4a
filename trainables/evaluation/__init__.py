"""Running a trained model: on a split for its scores, and on new images."""
