"""Applying a policy to new, unlabelled cases. The registry composes it with the pipelines that ask a model."""
