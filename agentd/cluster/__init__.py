"""The cluster's worker: a client of its own daemon and of Temporal, which decides nothing."""
