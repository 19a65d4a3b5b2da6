"""The subcommands of `vlm-audit`, one to a file."""
