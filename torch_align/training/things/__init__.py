"""A model of things that are not faces, with every setting chosen from the labels."""
