"""What a person runs: diagnosis, previews and handovers."""
