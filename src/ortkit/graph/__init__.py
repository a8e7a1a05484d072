"""Small models written in Python, which the engine builds with its model editor."""
