"""Columns to tables, on the host: sorting, checks and precision."""
