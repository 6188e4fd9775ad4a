"""The Optuna search that precedes the comparison, on validation data and separate seeds."""
