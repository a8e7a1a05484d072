"""A loaded model, and the ways to run it."""
