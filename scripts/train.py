"""Equivalent to `spamsift train`."""

from spamsift.cli import main

if __name__ == "__main__":
    main("train")
