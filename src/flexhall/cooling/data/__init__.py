"""Reading, aligning and cleaning a plant's sensor log."""
