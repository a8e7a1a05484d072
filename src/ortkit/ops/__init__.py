"""Custom operators, in Python or in native code."""
