class SpamsiftError(Exception):
    """A user-correctable error. The message is one line: the cause, then the corrective action."""
