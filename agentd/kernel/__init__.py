"""Linux, a few lines for each system call. Failures are OSError; kernel names are kept."""
