"""A fitted model at work: the stages, joined, for every interface."""
