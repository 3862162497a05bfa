"""SGLang: its functions' signatures, its `sgl_kernel` op namespace, and our plugin for it."""
