// A chunk is the kPairs pairs of one head that a thread holds in registers.
#pragma once

#include "kernels/rotary/rotary.h"
#include "platform/device.cuh"

namespace dsa::rotary {

// Moved by the widest accesses that its size allows, so its address must be aligned to them.
template <class T, int kCount>
struct alignas(min(sizeof(T) * kCount, sizeof(Bytes16))) Pack {
  T items[kCount];
};

template <int kPairs>
struct Angles {
  float cosines[kPairs];
  float sines[kPairs];

  DSA_DEVICE void load(const Params& params, int64_t position, int chunk) {
    const char* row = params.cache + position * params.cache_row_bytes;
    if (params.cache_type == FloatType::kFloat32) return load_as<float>(row, params.width, chunk);
    if (params.cache_type == FloatType::kFloat16) return load_as<Float16>(row, params.width, chunk);
    load_as<BFloat16>(row, params.width, chunk);
  }

  template <class Element>
  DSA_DEVICE void load_as(const char* row, int width, int chunk) {
    using Run = Pack<Element, kPairs>;
    const Run cosine_run = reinterpret_cast<const Run*>(row)[chunk];
    const Run sine_run = reinterpret_cast<const Run*>(row + width / 2 * sizeof(Element))[chunk];
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      cosines[i] = to_float(cosine_run.items[i]);
      sines[i] = to_float(sine_run.items[i]);
    }
  }
};

// `Bits` is an unsigned integer as wide as an element: fp16 and bf16 share a kernel, which is what
// lets a query and a key differ in type.
template <class Bits, int kPairs, bool kIsNeox>
struct Chunk {
  // Neox pairs lie in two runs, `gap` bytes apart. Interleaved pairs lie in one.
  static constexpr bool kIsSplit = kIsNeox || kPairs == 1;
  static constexpr int kRuns = kIsSplit ? 2 : 1;
  using Run = Pack<Bits, 2 * kPairs / kRuns>;

  Run runs[kRuns];

  DSA_DEVICE void load(const char* first, int gap) {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) runs[i] = *reinterpret_cast<const Run*>(first + i * gap);
  }

  DSA_DEVICE void store(char* first, int gap) const {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) *reinterpret_cast<Run*>(first + i * gap) = runs[i];
  }

  template <class Element>
  DSA_DEVICE void rotate(const Angles<kPairs>& angles) {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      Bits& x_bits = runs[0].items[kIsSplit ? i : 2 * i];
      Bits& y_bits = runs[kRuns - 1].items[kIsSplit ? i : 2 * i + 1];
      Element x = bit_cast<Element>(x_bits);
      Element y = bit_cast<Element>(y_bits);
      rotate_pair(x, y, angles.cosines[i], angles.sines[i]);
      x_bits = bit_cast<Bits>(x);
      y_bits = bit_cast<Bits>(y);
    }
  }
};

}  // namespace dsa::rotary
