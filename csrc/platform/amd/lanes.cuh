// The collectives of platform/device.cuh on a wave of 64 lanes.
//
// They use DPP, by which a vector instruction reads another lane's register. A general shuffle goes
// through the shared memory's queue instead, and must be waited for.
#pragma once

namespace dsa {

inline constexpr int kWarpSize = 64;
using LaneMask = uint64_t;

// Which lane each lane reads, as the ISA encodes it. A row is 16 lanes.
enum Dpp {
  kSwapLanes = 0xb1,  // quad_perm:[1,0,3,2]
  kSwapPairs = 0x4e,  // quad_perm:[2,3,0,1]
  kMirrorQuad = 0x1b,
  kMirrorHalfRow = 0x141,
  kShiftUpRow = 0x110,  // Plus the distance.
  kEndOfRowBefore = 0x142,
  kEndOfSecondRow = 0x143,
};

// A lane gets `otherwise` if it has none to read, or if its row is not among `kRows`.
template <int kPattern, int kRows = 0b1111>
DSA_DEVICE uint32_t from_lane(uint32_t value, uint32_t otherwise = 0) {
  return __builtin_amdgcn_update_dpp(otherwise, value, kPattern, kRows, 0b1111, false);
}

template <int kLanes, class Join>
DSA_DEVICE uint32_t scan(uint32_t value, uint32_t identity, Join join) {
  static_assert(kLanes == 8 || kLanes == kWarpSize);
  value = join(value, from_lane<kShiftUpRow + 1>(value, identity));
  value = join(value, from_lane<kShiftUpRow + 2>(value, identity));
  value = join(value, from_lane<kShiftUpRow + 4>(value, identity));
  if constexpr (kLanes == 8) return value;
  value = join(value, from_lane<kShiftUpRow + 8>(value, identity));
  value = join(value, from_lane<kEndOfRowBefore, 0b1010>(value, identity));
  return join(value, from_lane<kEndOfSecondRow, 0b1100>(value, identity));
}

DSA_DEVICE LaneMask ballot(bool vote) { return __builtin_amdgcn_ballot_w64(vote); }
DSA_DEVICE uint32_t shuffle(uint32_t value, int lane) { return __shfl(value, lane, kWarpSize); }
DSA_DEVICE uint32_t read_lane(uint32_t value, int lane) {
  return __builtin_amdgcn_readlane(value, lane);
}

template <class Word>
DSA_DEVICE Word in_scalar_register(Word value) {
  return bit_cast<Word>(__builtin_amdgcn_readfirstlane(bit_cast<int>(value)));
}

DSA_DEVICE uint32_t shuffle_xor(uint32_t value, int distance) {
  if (__builtin_constant_p(distance)) {
    if (distance == 1) return from_lane<kSwapLanes>(value);
    if (distance == 2) return from_lane<kSwapPairs>(value);
    if (distance == 4) return from_lane<kMirrorQuad>(from_lane<kMirrorHalfRow>(value));
  }
  return __shfl_xor(value, distance, kWarpSize);
}

template <int kLanes = kWarpSize>
DSA_DEVICE uint32_t warp_inclusive_sum(uint32_t value) {
  return scan<kLanes>(value, 0, [](uint32_t a, uint32_t b) { return a + b; });
}

inline constexpr bool kReducesInOneStep = false;

DSA_DEVICE uint32_t warp_sum(uint32_t value) {
  return read_lane(warp_inclusive_sum(value), kWarpSize - 1);
}

template <int kPeriod = kWarpSize>
DSA_DEVICE uint32_t warp_min(uint32_t value) {
  const auto lesser = [](uint32_t a, uint32_t b) { return a < b ? a : b; };
  return read_lane(scan<kPeriod>(value, UINT32_MAX, lesser), kPeriod - 1);
}

template <int kPeriod = kWarpSize>
DSA_DEVICE uint32_t warp_max(uint32_t value) {
  const auto greater = [](uint32_t a, uint32_t b) { return a > b ? a : b; };
  return read_lane(scan<kPeriod>(value, 0, greater), kPeriod - 1);
}

DSA_DEVICE void warp_sync() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

}  // namespace dsa
