"""vLLM: our plugin for it, and a module for each of its routes."""
