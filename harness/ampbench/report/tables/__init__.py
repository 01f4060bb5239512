"""Results as tables of text, shared by the terminal and the page."""
