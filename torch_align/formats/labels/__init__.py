"""Label files: a module for each format."""
