"""`python -m dsa_kernels`: the demo and the report."""
