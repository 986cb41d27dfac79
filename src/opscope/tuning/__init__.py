"""Tries fixes on a program, and keeps those that measure faster with the same results."""
