"""What makes each server use our kernels: the shared hook, and a folder for each server."""
