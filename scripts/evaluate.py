"""Equivalent to `spamsift evaluate`."""

from spamsift.cli import main

if __name__ == "__main__":
    main("evaluate")
