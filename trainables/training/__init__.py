"""Training of one stage, epoch by epoch. It needs no Ray, so it can be profiled alone."""
