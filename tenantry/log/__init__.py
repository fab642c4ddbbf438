"""The event log, on NATS JetStream.

Each installation has one stream, with a subject for each object and each tenancy. An append names the sequence of
its subject's last event, so that two writers cannot both win. Readers keep their own position, and NATS keeps none.
The stream's description holds an epoch, by which a reader can tell that the log was lost and made again. Watchers'
heartbeats go to a key-value bucket beside it.

Start with `stream.Log`. `reader` reads in order, `compaction` shortens the log, `liveness` has the heartbeats, and
`provisioning` creates and resizes the two streams. `connection` gives every call its deadline, and `login` its
credentials.
"""
