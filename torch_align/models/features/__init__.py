"""What a stage reads around the current shape."""
