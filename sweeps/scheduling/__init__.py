"""Which job runs next: the scheduler, and the controllers that submit jobs to it."""
