"""What turns a stage's features into a step."""
