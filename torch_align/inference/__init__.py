"""Running a model: the aligner, loading, tracking, the loss and export."""
