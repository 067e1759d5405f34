"""Find groups of near-duplicate messages in unlabeled traffic, and summarize each group."""
