"""What finds the faces."""
