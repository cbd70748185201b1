"""Which tokens each sample and each step holds. Nothing here copies a token."""
