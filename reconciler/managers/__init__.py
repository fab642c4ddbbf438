"""What each kind of manager asks for in a tenant."""
