"""A fresh process that does one job in the framework's own interpreter.

The core imports only the standard library and numpy, and runs on Python 3.10 and later.
"""
