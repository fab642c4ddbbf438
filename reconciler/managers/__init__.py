"""The kinds of manager: Argo CD, and the generic Manager.

A kind is a pair of custom resources, a manager and a consent, with the few things in which it differs from other
kinds. The rest of Tenantry looks a kind up in `registry` and asks it; it never compares a kind's name. Like the
domain, this package is pure. Start with `protocol`.
"""
