"""vLLM: its top-k ops' signatures, and our plugin for it."""
