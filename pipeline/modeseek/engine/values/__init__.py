"""From an image's values to the scaled planes that the methods see."""
