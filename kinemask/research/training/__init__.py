"""Training: cached samples, the one loop, and the run that ties stages together."""
