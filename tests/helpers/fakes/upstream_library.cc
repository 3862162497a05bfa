// Defines one of upstream's ops while it loads, as upstream's library does. Its kernel writes
// nothing.
#include <torch/csrc/stable/library.h>

STABLE_TORCH_LIBRARY_FRAGMENT(sgl_kernel, library) {
  library.def("fast_topk(Tensor score, Tensor indices, Tensor lengths, Tensor? row_starts) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(sgl_kernel, CPU, library) {
  library.impl("fast_topk", [](StableIValue*, uint64_t, uint64_t) {});
}
