"""Applying a policy to new, unlabelled cases. `triage_graph` wires these nodes to those that ask a model."""
