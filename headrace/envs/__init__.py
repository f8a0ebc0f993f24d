"""Building and stepping Gymnasium environments."""
