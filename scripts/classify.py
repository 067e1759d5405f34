"""Equivalent to `spamsift classify`."""

from spamsift.cli import main

if __name__ == "__main__":
    main("classify")
