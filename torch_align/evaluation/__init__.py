"""Scoring a model on labelled faces."""
