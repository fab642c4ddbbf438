"""One suite for the simulator's stand-ins and the real servers, so that the two cannot drift apart."""
