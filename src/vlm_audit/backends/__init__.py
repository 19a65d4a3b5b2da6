"""Asking models, and keeping what they said. Nothing here imports Kedro or interprets a reply."""
