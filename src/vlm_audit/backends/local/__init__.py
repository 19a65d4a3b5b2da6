"""The transformers backend. Only `backend` and `weights` can be imported without torch."""
