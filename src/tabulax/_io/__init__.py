"""Files to columns, and our own files. Format libraries are imported on first use."""
