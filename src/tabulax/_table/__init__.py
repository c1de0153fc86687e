"""The table: its axes, evaluation, metadata and batching."""
