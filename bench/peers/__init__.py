"""The workloads in other frameworks. Only jobs that need a peer import it."""
