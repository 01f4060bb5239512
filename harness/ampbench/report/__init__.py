"""The terminal table, summary.csv, report.html and its plots, from a stored run alone."""
