"""Parse input files into rows. The entry points are `table.py` and `labels.py`."""
