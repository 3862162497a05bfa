// Runs a kernel on the host, one fibre a lane and one cluster at a time.
//
// A fibre runs until it blocks at a barrier or a warp collective, and the order of the others is
// shuffled, so code that assumes lanes or warps keep step gives wrong answers here. Shared memory
// starts as garbage. This checks the source's logic, not code generation or memory ordering.
#pragma once

#include <array>
#include <cstdint>

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

namespace dsa::emulator {

inline constexpr int kLanes = DSA_EMULATOR_LANES;

struct Coordinates {
  dim3 thread, block, grid_size;
  unsigned char* shared;
};

// The running fibre's.
extern const Coordinates* here;

// Tests read and clear these.
inline std::array<int, 16> event_counts;

// Returns whether any thread voted.
bool block_barrier(bool vote);
// Counts the running fibre as one of `threads`.
void numbered_barrier(int number, int threads);
void cluster_sync();
// Blocks until some fibre of the cluster wakes the sleepers.
void sleep();
void wake_sleepers();
// Every lane of the warp offers a value; returns all of them, valid until the next collective.
const uint32_t* warp_exchange(uint32_t value);
// Memory for lanes to fill before the warp's next collective, and to read until the one after it.
using WarpTable = std::array<uint64_t, 256>;
WarpTable& next_warp_table();
template <class Table>
Table& warp_table() {
  static_assert(sizeof(Table) <= sizeof(WarpTable));
  return reinterpret_cast<Table&>(next_warp_table());
}
void* shared_in_block(const void* shared, int rank);
// Stops the launch, which then throws.
[[noreturn]] void fault(const char* what);

void run_grid(void (*kernel)(const void*), const void* params, dim3 grid, dim3 block,
              int shared_bytes, int cluster_blocks);

}  // namespace dsa::emulator
