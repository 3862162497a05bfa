// The names of platform/device.cuh that need no special instruction outside NVIDIA GPUs.
#pragma once

namespace dsa {

DSA_DEVICE Bytes16 load_once(const void* address) { return load_vector(address); }
DSA_DEVICE void store_streaming(void* address, const Bytes16& vector) {
  *static_cast<Bytes16*>(address) = vector;
}

template <class T>
DSA_DEVICE T* computed_once(T* global) {
  return global;
}

DSA_DEVICE void prefetch(const void*) {}
DSA_DEVICE void discard_line(const void*) {}

DSA_DEVICE void copy_word_async(uint32_t* shared, const void* global) {
  *shared = *static_cast<const uint32_t*>(global);
}
DSA_DEVICE void copy_cached_vector_async(Bytes16* shared, const void* global) {
  *shared = load_vector(global);
}
DSA_DEVICE void wait_for_async_copies() {}
DSA_DEVICE void end_copy_batch() {}
template <int kLeft>
DSA_DEVICE void wait_for_copy_batches() {}

DSA_DEVICE void increment(uint32_t* shared, bool needed) {
  if (needed) atomicAdd(shared, 1u);
}

DSA_DEVICE float min_unless_nan(float a, float b) { return a != a || b < a ? b : a; }
DSA_DEVICE float max_or_nan(float a, float b) {
  return a != a || b != b ? bit_cast<float>(INT32_MAX) : max(a, b);
}

DSA_DEVICE void wait_for_prior_kernels() {}
DSA_DEVICE void release_next_kernel() {}
DSA_DEVICE void drop_cached_lines() {}

}  // namespace dsa
