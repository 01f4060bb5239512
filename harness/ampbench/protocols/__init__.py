"""What plugins implement. Standard library only: both the harness and its workers import these."""
