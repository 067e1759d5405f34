"""Adapt a checkpoint to a user's traffic without torch. The entry point is `derive.py`."""
