"""Similarities, boxes, schemes, head pose, and the faces that they describe."""
