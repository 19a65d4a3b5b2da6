"""NIfTI volumes, cut into slices that their masks label."""
