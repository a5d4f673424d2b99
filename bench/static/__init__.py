"""The benchmark that needs no GPU: what each compiler makes for an H100, and how quickly."""
