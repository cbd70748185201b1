"""The public datasets, loader and sampler. No other package imports torch, and this one can do without it."""
