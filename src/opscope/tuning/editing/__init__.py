"""Finds places in the user's source, edits them as syntax trees, and writes the patch."""
