"""One pass over one namespace."""
