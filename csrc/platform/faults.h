// A fault is a value inside a tensor that cannot be right. A kernel cuts or skips such a value, and
// notes it here. The host finds the note later, without waiting for the GPU (ops/faults.h).
#pragma once

#include <mutex>

#include "platform/scalar.h"

namespace dsa {

// Each says what the limit of its note is. Unless it says otherwise, the row is one of the call's.
enum class Fault : uint32_t {
  kNone,
  kLengthPastScores,  // The scores' width.
  kLengthPastTable,   // The positions that the table covers.
  kStart,             // The scores' width.
  kTableRow,          // The table's rows.
  kOffset,            // The row's length.
  kPosition,          // The rows of the cache of angles.
  kSlot,              // The slots of the cache.
  kLiveLength,        // The tokens that the table covers.
  kDescendingBound,   // None. The row is an entry of cu_seqlens_q.
  kPagePastInt32,     // The pages whose slots fit int32. The row is the table's.
  kPageOutsideCache,  // The cache's pages. The row is the table's.
  kNegativeScale,     // None. The row is a page of the cache, and the value the scale's bits.
  kLengthPastSlots,   // The columns of the slots.
  kNegativeKeyScale,  // None. The value is the scale's bits.
};

// It is written by one store, and needs no atomic operation, which a GPU may lack on host memory.
struct alignas(16) FaultNote {
  static constexpr int kFieldBits = 5;  // Of the fault, and of the op.
  static constexpr int kLimitShift = 2 * kFieldBits;
  static constexpr int kRowShift = kLimitShift + 32;
  static constexpr int64_t kLastRow = (int64_t{1} << (64 - kRowShift)) - 1;  // Or a later one.

  uint64_t what = 0;  // From the top: row, limit, op and fault. 0 if there is none.
  int64_t value = 0;

  explicit operator bool() const { return what != 0; }
  Fault fault() const { return Fault(what % (1 << kFieldBits)); }
  int op() const { return (what >> kFieldBits) % (1 << kFieldBits); }
  uint32_t limit() const { return static_cast<uint32_t>(what >> kLimitShift); }
  int64_t row() const { return what >> kRowShift; }
};

// Where a call's kernels note a fault. Of several, a GPU keeps any one, and the CPU the first
// row's.
struct FaultSink {
  FaultNote* place = nullptr;  // Without one, nothing is noted.
  uint32_t op = 0;
  uint32_t first_row = 0;

  // For a kernel that is given only the call's rows from `row` on.
  FaultSink from_row(int64_t row) const {
    return {place, op, static_cast<uint32_t>(min(first_row + row, FaultNote::kLastRow))};
  }

  DSA_HOST_DEVICE void note(Fault fault, uint32_t row, int64_t value, uint32_t limit = 0) const {
    if (!place) return;
    const bool counts_call_rows =
        fault != Fault::kDescendingBound && fault != Fault::kPagePastInt32 &&
        fault != Fault::kPageOutsideCache && fault != Fault::kNegativeScale;
    const uint64_t named_row =
        min<uint32_t>(counts_call_rows ? first_row + row : row, FaultNote::kLastRow);
    const uint64_t what = named_row << FaultNote::kRowShift |
                          uint64_t{limit} << FaultNote::kLimitShift | op << FaultNote::kFieldBits |
                          static_cast<uint32_t>(fault);
#if defined(__CUDA_ARCH__)
    asm volatile("st.volatile.global.v2.b64 [%0], {%1, %2};" ::"l"(place), "l"(what), "l"(value));
#elif defined(__HIP_DEVICE_COMPILE__)
    using Words = uint64_t __attribute__((ext_vector_type(2)));
    *(volatile Words __attribute__((address_space(1)))*)place = {what,
                                                                 static_cast<uint64_t>(value)};
#else
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    if (!*place || what < place->what) *place = {what, value};
#endif
  }

  // For an index that is not within `count`.
  DSA_HOST_DEVICE void note_outside(Fault fault, uint32_t row, int64_t index, int64_t count) const {
    note(fault, row, index, static_cast<uint32_t>(min<int64_t>(count, UINT32_MAX)));
  }

  // The same for a slot, where -1 is padding.
  DSA_HOST_DEVICE void note_slot(uint32_t row, int64_t slot, int64_t slots) const {
    if (slot != -1) note_outside(Fault::kSlot, row, slot, slots);
  }
};

// Notes where `cu_seqlens_q` descends, from every `step`th request on from `first`.
DSA_HOST_DEVICE void note_descents(const FaultSink& faults, const int32_t* cu_seqlens_q,
                                   uint32_t requests, uint32_t first, uint32_t step) {
#pragma unroll 1
  for (uint32_t request = first; request < requests; request += step) {
    const int32_t end = cu_seqlens_q[request + 1];
    if (end < cu_seqlens_q[request]) return faults.note(Fault::kDescendingBound, request + 1, end);
  }
}

}  // namespace dsa
