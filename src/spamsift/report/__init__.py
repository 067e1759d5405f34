"""Render evaluation results as terminal tables and as an HTML report."""
