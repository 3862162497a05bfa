// Where a warp's groups of keys wait, from their loads until they are multiplied. A lane touches
// only its own bytes, so neither kind of ring needs a barrier. fill() takes the address of each
// half of each held key's quarter.
#pragma once

#include "platform/fp8_dots.cuh"

namespace dsa::indexer::portable {

// For CDNA, whose compiler leaves a load where it is put.
template <int kGroupCount>
class RegisterRing {
 public:
  static constexpr int kGroups = kGroupCount;
  static constexpr int kSharedBytes = 0;

  DSA_DEVICE explicit RegisterRing(void*) {}

  template <class AddressOf>
  DSA_DEVICE void fill(int slot, AddressOf address_of) {
#pragma unroll
    for (int held = 0; held < kHeldVectors; ++held) {
      groups_[slot].halves[held][0] = load_vector(address_of(held, 0));
      groups_[slot].halves[held][1] = load_vector(address_of(held, 1));
    }
  }

  DSA_DEVICE Quarters take(int slot) const { return groups_[slot]; }
  DSA_DEVICE void drain() const {}

 private:
  Quarters groups_[kGroups];
};

// For NVIDIA GPUs. Their assembler sinks a load to its use when registers are short, as they are
// here, but it cannot move an asynchronous copy.
template <int kGroupCount>
class SharedRing {
  using Slot = Bytes16[kHeldVectors][2][kWarpSize];

 public:
  static constexpr int kGroups = kGroupCount;
  static constexpr int kSharedBytes = kGroups * sizeof(Slot);

  DSA_DEVICE explicit SharedRing(void* shared) : slots_(static_cast<Slot*>(shared)) {}

  template <class AddressOf>
  DSA_DEVICE void fill(int slot, AddressOf address_of) {
#pragma unroll
    for (int held = 0; held < kHeldVectors; ++held) {
      copy_cached_vector_async(&slots_[slot][held][0][lane_index()], address_of(held, 0));
      copy_cached_vector_async(&slots_[slot][held][1][lane_index()], address_of(held, 1));
    }
    end_copy_batch();
  }

  // The slot must be the one that was filled longest ago, and all must have been.
  DSA_DEVICE Quarters take(int slot) const {
    wait_for_copy_batches</*kLeft=*/kGroups - 1>();
    Quarters group;
#pragma unroll
    for (int held = 0; held < kHeldVectors; ++held) {
      group.halves[held][0] = slots_[slot][held][0][lane_index()];
      group.halves[held][1] = slots_[slot][held][1][lane_index()];
    }
    return group;
  }

  // Copies to one place may arrive in any order, so a new stream must not overtake this one's.
  DSA_DEVICE void drain() const { wait_for_async_copies(); }

 private:
  Slot* const slots_;
};

}  // namespace dsa::indexer::portable
