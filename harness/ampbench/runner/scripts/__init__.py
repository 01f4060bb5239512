"""What a script needs beside its timed rounds: a survey before them, and an audit of its own."""
