"""Files: the model file, dlib's and MTCNN's, and labels."""
