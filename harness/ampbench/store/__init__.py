"""The run folder: run.json, raw records and logs, to and from pandas tables."""
