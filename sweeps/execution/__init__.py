"""Runs jobs on Ray Tune: on this machine, across a SLURM job, or on an existing cluster.

The caller's process (`executor`) owns the signals and the store, and never imports Ray. The Tuner
runs in a child process (`tuner_main`), which asks the caller for each job (`messages`).
"""
