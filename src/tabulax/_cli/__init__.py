"""The `tabulax` command."""
