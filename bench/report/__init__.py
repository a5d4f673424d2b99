"""Fills docs/performance.md from saved results."""
