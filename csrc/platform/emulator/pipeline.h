// The names of platform/pipeline.cuh for the emulator, whose copies arrive at once.
#pragma once

namespace dsa {

template <int kThreads>
void sync_some_threads(int barrier) {
  emulator::numbered_barrier(barrier, kThreads, true);
}

template <int kThreads>
void arrive_without_waiting(int barrier) {
  warp_sync();  // A warp arrives as one.
  emulator::numbered_barrier(barrier, kThreads, false);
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
