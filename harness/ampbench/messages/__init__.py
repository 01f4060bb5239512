"""What workers tell the harness, as dataclasses that need only the standard library.

A stored record is the fields of several messages in one JSON object. A worker may fail before it sends
some of them, so their fields have defaults.
"""
