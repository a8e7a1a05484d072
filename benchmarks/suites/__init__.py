"""Each module here is a suite, with one function: ``measure(effort: Effort) -> list[Table]``."""
