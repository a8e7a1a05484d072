"""The work of each command. `ortkit.cli` has a module of the same name that prints it."""
