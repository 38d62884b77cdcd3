"""One module for each file format: a file in, named tensors and ids out. No reader imports a metric."""
