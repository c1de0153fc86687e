"""Text and HTML summaries, and plots."""
