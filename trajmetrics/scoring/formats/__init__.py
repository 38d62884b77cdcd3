"""For each format, `open_run(files, request, benchmark, ledger)`: it matches the predictions with their truth."""
