"""The pipelines. They never import one another."""
