"""`python -m stagesweep.sweeps.cli`, which a SLURM job script runs."""

from .entry_point import main

if __name__ == "__main__":
    main()
