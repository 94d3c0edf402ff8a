"""Reading pictures and video, augmentation, crops and drawing."""
