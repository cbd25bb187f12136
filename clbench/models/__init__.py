"""Loading a model, and what is known of its architecture."""
