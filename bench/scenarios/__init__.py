"""One module for each scenario. Its `run` measures once, checks that the work was done, and returns the figures."""
