"""`adopt` and `release`: taking access over, and giving it up."""
