"""The permutations of tests/integration/tenancy and its neighbours, written in the same way but run in virtual time."""
