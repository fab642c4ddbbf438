"""Real servers on loopback, for the demo, the tests and the benchmarks.

Start from `sandbox.stack.Sandbox`. Nothing is imported here, so that `sandbox.binaries` stays cheap.
"""
