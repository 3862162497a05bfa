// The names of platform/pipeline.cuh for the emulator, whose copies arrive at once.
#pragma once

namespace dsa {

template <int kThreads>
void sync_some_threads(int barrier) {
  emulator::numbered_barrier(barrier, kThreads);
}

inline void open_barrier(TransactionBarrier& barrier, int arrivals) {
  state_of(barrier) = {.arrivals = static_cast<uint16_t>(arrivals)};
}
inline void arrive_at(TransactionBarrier& barrier) { expect_bytes(barrier, 0); }
inline void wait_at(TransactionBarrier& barrier, uint32_t parity) {
  wait_for_bytes(barrier, parity);
}

template <int kRegisters>
void give_up_registers() {}
template <int kRegisters>
void take_registers() {}

inline void copy_vector_async(void* shared, const void* global) {
  load_vector(shared);  // Checks its alignment too.
  *static_cast<Bytes16*>(shared) = load_vector(global);
}

inline void copy_bytes(void* shared, const void* global, int bytes, TransactionBarrier& barrier) {
  for (int at = 0; at < bytes; at += sizeof(Bytes16)) {
    copy_vector_async(static_cast<char*>(shared) + at, static_cast<const char*>(global) + at);
  }
  state_of(barrier).add(-bytes, false);
}

inline void hand_over_to_copies() {}

}  // namespace dsa
