// The names of platform/fp8_dots.cuh in plain code, for the emulator. Its elements are e4m3fn.
#pragma once

#include "platform/fp8.h"

namespace dsa {

template <DotForm kForm>
inline constexpr bool kCanMultiply = kForm == DotForm::kFp8;
template <DotForm>
inline constexpr float kDotFactor = 1;
inline constexpr int kProductsInFlight = DotLane::kIsCdna ? 2 : 0;

namespace emulator {

using FourFloats = float __attribute__((vector_size(4 * sizeof(float))));

struct WideQuarters {
  static constexpr int kVectors = 2 * sizeof(Bytes16) / 4;
  FourFloats vectors[kHeldVectors][kVectors];
};

}  // namespace emulator

template <DotForm>
using DotOperand = emulator::WideQuarters;

template <DotForm>
emulator::WideQuarters as_keys(const Quarters& quarters) {
  static const auto kValues = [] {
    std::array<float, 256> values;
    for (int bits = 0; bits < 256; ++bits) values[bits] = to_float(Float8E4m3{uint8_t(bits)});
    return values;
  }();
  const auto bytes = bit_cast<std::array<uint8_t, sizeof(Quarters)>>(quarters);
  std::array<float, sizeof(Quarters)> wide;
  std::ranges::transform(bytes, wide.begin(), [](uint8_t bits) { return kValues[bits]; });
  return bit_cast<emulator::WideQuarters>(wide);
}

template <DotForm kForm>
emulator::WideQuarters as_heads(const Quarters& quarters) {
  return as_keys<kForm>(quarters);
}

inline Dots multiply(const emulator::WideQuarters& keys, const emulator::WideQuarters& heads) {
  using emulator::FourFloats;
  struct Operands {
    const FourFloats *keys[kDotVectors][kQuarters], *heads[kDotVectors][kQuarters];
  };
  const DotLane lane{lane_index()};
  Operands& all = emulator::warp_table<Operands>();
  for (int held = 0; held < kHeldVectors; ++held) {
    all.keys[lane.held_key(held)][lane.quarter()] = keys.vectors[held];
    all.heads[lane.held_head(held)][lane.head_quarter()] = heads.vectors[held];
  }
  warp_sync();
  FourFloats sums[kHeldVectors][DotLane::kHeads] = {};
  for (int quarter = 0; quarter < kQuarters; ++quarter) {
#pragma GCC unroll 8
    for (int i = 0; i < kHeldVectors * DotLane::kHeads; ++i) {
      const int held = i / DotLane::kHeads, result = i % DotLane::kHeads;
      const FourFloats* key = all.keys[lane.held_key(held)][quarter];
      const FourFloats* head = all.heads[lane.first_result_head() + result][quarter];
#pragma GCC unroll 8
      for (int at = 0; at < keys.kVectors; ++at) sums[held][result] += key[at] * head[at];
    }
  }
  warp_sync();  // The operands lie on the other lanes' stacks.
  Dots dots;
  for (int i = 0; i < kHeldVectors * DotLane::kHeads; ++i) {
    const FourFloats sum = sums[i / DotLane::kHeads][i % DotLane::kHeads];
    dots.values[i / DotLane::kHeads][i % DotLane::kHeads] = (sum[0] + sum[1]) + (sum[2] + sum[3]);
  }
  return dots;
}

inline void keep_in_order() {}
inline void settle(float&) {}
inline void end_product() {}

template <int kApart>
float fold_quarters(float low, float high) {
  const bool is_upper = DotLane{lane_index()}.quarter() & kApart;
  const auto sent = bit_cast<uint32_t>(is_upper ? low : high);
  return (is_upper ? high : low) +
         bit_cast<float>(shuffle_xor(sent, DotLane::first_of_quarter(kApart)));
}

}  // namespace dsa
