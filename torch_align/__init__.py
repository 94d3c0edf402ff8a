"""Facial landmarks from cascaded regression over HOG features."""
