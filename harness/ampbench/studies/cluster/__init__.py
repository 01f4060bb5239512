"""`--launcher slurm`: each comparison is a job, which makes a run of its own to be gathered into the whole."""
