"""From what was asked to a list of cells, with every wrong call refused before anything starts."""
