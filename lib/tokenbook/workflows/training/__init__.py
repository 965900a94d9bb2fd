"""`tokenbook train`: from text to a trained model in a run folder."""
