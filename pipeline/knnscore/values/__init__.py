"""What a cell means: as a number, as a class label, or as text."""
