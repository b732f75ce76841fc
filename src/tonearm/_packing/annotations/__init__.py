"""Boxes, masks and keypoints: from annotation files to the features of a record."""
