"""Whether the controller really has what the outcomes say. These checks only report, and never change access.

They are work of their own in the queue, so no grant or revocation waits for them. `manager` looks once at what all of
a manager's grants depend on, and has `roles` record their rules. `tenant` takes that to each tenancy, has `access` find
who can still act after a revocation, warns of an `expiry`, and has `telling` add the result to the tenancy's last
outcome and to its consent. All questions to the API server go through `inspector`, which turns a missing right into
"not checked". Start with `tenant`.
"""
