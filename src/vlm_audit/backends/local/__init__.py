"""The transformers backend.

So that planning need not wait for torch, `backend`, `settings`, `weights`, `devices` and `template` load without it.
"""
