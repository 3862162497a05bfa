// A fragment is the kPairs pairs of one head that a thread holds in registers.
#pragma once

#include "kernels/rotary/rotary.h"
#include "platform/device.cuh"

namespace dsa::rotary {

// Consecutive elements of `kBytes` each, moved by the widest accesses that their size allows.
// 16-bit elements stay two to a word, so that a load is not waited for until it is widened.
template <int kBytes, int kCount>
struct alignas(min<size_t>(kBytes* kCount, sizeof(Bytes16))) Run {
  using Word = std::conditional_t<kBytes * kCount == 2, uint16_t, uint32_t>;
  static constexpr int kWords = kBytes * kCount / sizeof(Word);

  Word words[kWords];

  static DSA_DEVICE Run load(const char* address) { return *reinterpret_cast<const Run*>(address); }
  DSA_DEVICE void store(char* address) const { *reinterpret_cast<Run*>(address) = *this; }

  template <class Element>
  DSA_DEVICE void widen(float* values) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if constexpr (kWords == kCount) {
        values[i] = to_float(bit_cast<Element>(words[i]));
      } else {
        values[i] = to_float(Element{static_cast<uint16_t>(words[i / 2] >> (i % 2 * 16))});
      }
    }
  }

  template <class Element>
  DSA_DEVICE void narrow(const float* values) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if constexpr (kWords == kCount) {
        words[i] = bit_cast<Word>(round_to<Element>(values[i]));
      } else {
        words[i] = round_two_to<Element>(values[2 * i], values[2 * i + 1]);
      }
    }
  }
};

template <int kPairs>
struct Angles {
  float cosines[kPairs];
  float sines[kPairs];

  template <class Element>
  DSA_DEVICE void load_as(const char* cosine, const char* sine) {
    Run<sizeof(Element), kPairs>::load(cosine).template widen<Element>(cosines);
    Run<sizeof(Element), kPairs>::load(sine).template widen<Element>(sines);
  }

  DSA_DEVICE void load(FloatType type, const char* cosine, const char* sine) {
    if (type == FloatType::kFloat32) return load_as<float>(cosine, sine);
    if (type == FloatType::kFloat16) return load_as<Float16>(cosine, sine);
    load_as<BFloat16>(cosine, sine);
  }
};

template <int kBytes, int kPairs, bool kIsNeox>
struct Fragment {
  // Neox pairs lie in two runs, `gap` bytes apart. Interleaved pairs lie in one, but for a lone
  // pair, which need not be aligned.
  static constexpr int kRuns = kIsNeox || kPairs == 1 ? 2 : 1;
  static constexpr int kRunLength = 2 * kPairs / kRuns;

  Run<kBytes, kRunLength> runs[kRuns];

  DSA_DEVICE void load(const char* first, int gap) {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) runs[i] = Run<kBytes, kRunLength>::load(first + i * gap);
  }

  DSA_DEVICE void store(char* first, int gap) const {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) runs[i].store(first + i * gap);
  }

  template <class Element>
  DSA_DEVICE void rotate(const Angles<kPairs>& angles) {
    float values[2 * kPairs];
#pragma unroll
    for (int i = 0; i < kRuns; ++i) runs[i].template widen<Element>(values + i * kRunLength);
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      float& x = values[kIsNeox ? i : 2 * i];
      float& y = values[kIsNeox ? kPairs + i : 2 * i + 1];
      const Pair result = rotated({x, y}, angles.cosines[i], angles.sines[i]);
      x = result.x;
      y = result.y;
    }
#pragma unroll
    for (int i = 0; i < kRuns; ++i) runs[i].template narrow<Element>(values + i * kRunLength);
  }
};

}  // namespace dsa::rotary
