"""The options that studies share. Any file here is found, and so are the options that it declares."""
