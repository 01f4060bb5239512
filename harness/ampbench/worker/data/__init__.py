"""A Task's batches: what is in them, how they go into the model, and how many samples they hold."""
