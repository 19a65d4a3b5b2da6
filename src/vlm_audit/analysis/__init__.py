"""What the four analyses share: slices of predictions, common measures, and the style of figures."""
