"""`tenantry onboard`: the manifests that move a controller from its present bindings to consent.

`survey` reads the cluster, and writes nothing to it. It returns a `Move`, which `move` works out: the account's rules,
divided by `split` into what a tenant grants and what only a cluster-wide binding can give, the namespaces that are in
use (`usage`), and the bindings that have to go. All the rest is pure, and starts from that one value:

- `manifests`, `sidecar` and `steps` are the files, which `folder` writes;
- `risks` is what the move cannot narrow;
- `gate` is `--check`: who would lose what if the old bindings went now.

The manifests give the account no right to change anything that it could not change before, so applying them is safe.
Only the removal of the old bindings takes anything away, and that is a step of its own.
"""
