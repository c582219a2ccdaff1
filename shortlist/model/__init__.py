"""What `fit` learns and a model file holds."""
