"""`--launcher slurm`: each comparison is a job, whose own run is then gathered into the whole."""
