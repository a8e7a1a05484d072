"""``python -m ortkit``."""

from ortkit.cli import main

if __name__ == "__main__":
    main()
