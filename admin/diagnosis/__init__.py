"""What `explain` and `doctor` find. It reads, and returns data: it neither writes nor prints."""
