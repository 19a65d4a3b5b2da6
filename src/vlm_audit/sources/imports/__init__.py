"""Predictions made elsewhere."""
