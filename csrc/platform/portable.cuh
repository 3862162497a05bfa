// The names of platform/device.cuh that need no special instruction outside NVIDIA GPUs.
#pragma once

namespace dsa {

DSA_DEVICE Bytes16 load_once(const void* address) { return load_vector(address); }

DSA_DEVICE Bytes16 load_vector_if(bool condition, const void* address) {
  return condition ? load_vector(address) : Bytes16{};
}

template <class T>
DSA_DEVICE T* computed_once(T* global) {
  return global;
}

DSA_DEVICE void copy_word_async(uint32_t* shared, const void* global) {
  *shared = *static_cast<const uint32_t*>(global);
}
DSA_DEVICE void wait_for_async_copies() {}

DSA_DEVICE uint32_t add_from_below(uint32_t value, int distance) {
  const int source = static_cast<int>(threadIdx.x % kWarpSize) - distance;
  const uint32_t below = shuffle(value, max(source, 0));
  return source < 0 ? value : value + below;
}

DSA_DEVICE void increment(uint32_t* shared, bool needed) {
  if (needed) atomicAdd(shared, 1u);
}

DSA_DEVICE float one_unless_at_most(float value, float bound) {
  return value <= bound ? 0.0f : 1.0f;
}

DSA_DEVICE float min_unless_nan(float a, float b) { return a != a || b < a ? b : a; }
DSA_DEVICE float max_or_nan(float a, float b) {
  return a != a || b != b ? bit_cast<float>(INT32_MAX) : max(a, b);
}

DSA_DEVICE float saturate(float value) { return value > 0.0f ? min(value, 1.0f) : 0.0f; }

DSA_DEVICE void wait_for_prior_kernels() {}
DSA_DEVICE void release_next_kernel() {}

}  // namespace dsa
