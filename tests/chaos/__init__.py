"""`make chaos`: churn and faults on real servers, and then everything must agree. See docs/testing.md."""
