"""PyTorch models as they are deployed: in 16 bits, quantised, pruned, generating text, or exported."""
