"""A PACS export, joined to a sheet of labels."""
