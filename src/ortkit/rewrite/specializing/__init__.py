"""Fit a model to the inputs that it will get."""
