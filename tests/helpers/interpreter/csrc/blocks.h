// Starts and ends blocks, whose registers and LDS begin as garbage.
#pragma once

#include "interpreter.h"

// The times at which a CU's shared parts fall free.
struct Cu {
  u64 vector[4] = {}, matrix[4] = {}, scalar[4] = {}, lds = 0, memory = 0;
  int waves_on[4] = {};
  std::vector<Block*> blocks;
};

// Large objects, which later blocks use again.
template <class T>
struct Pool {
  std::vector<T*> all;
  std::vector<T*> idle;

  T* take() {
    if (idle.empty()) return all.emplace_back(new T);
    T* taken = idle.back();
    idle.pop_back();
    return taken;
  }
};
inline Pool<Wave> wave_pool;
inline Pool<Block> block_pool;

inline void fill_with_garbage(void* memory, size_t bytes) {
  constexpr size_t kMost = 1 << 18;
  static const auto garbage = [] {
    std::vector<u8> bytes(2 * kMost);
    std::generate(bytes.begin(), bytes.end(), std::mt19937(1));
    return bytes;
  }();
  if (bytes > 0) memcpy(memory, &garbage[rng() % kMost], std::min(bytes, kMost));
}

inline void start_wave(Wave& w, u64 block_index, int threads) {
  const u32 *grid = launch->grid, *size = launch->block;
  fill_with_garbage(w.v, launch->vector_registers * sizeof w.v[0]);
  fill_with_garbage(w.v[256], launch->accumulators * sizeof w.v[0]);
  fill_with_garbage(w.s, sizeof w.s);
  w.scratch.resize(64 * launch->scratch_bytes);
  fill_with_garbage(w.scratch.data(), w.scratch.size());
  // The block's indices follow the user registers, and the thread's are packed into v0.
  int next = launch->rsrc2 >> 1 & 31;
  std::copy_n(launch->user_sgprs, std::min(next, 8), w.s);
  for (int axis = 0; axis < 3; block_index /= grid[axis++]) {
    if (launch->rsrc2 >> (7 + axis) & 1) w.s[next++] = block_index % grid[axis];
  }
  FOR_LANES {
    const u32 t = 64 * w.index + l;
    w.v[0][l] = t % size[0] | t / size[0] % size[1] << 10 | t / size[0] / size[1] << 20;
  }
  w.exec() = ~0ull >> (64 - std::min(threads - 64 * w.index, 64));
  w.scc = rng() & 1;
  w.pc = program->index_at.at(launch->entry);
  w.has_ended = w.is_at_barrier = w.is_asleep = w.overflow_saturates = false;
  w.vm.clear(), w.lgkm.clear();
  w.recent[0] = w.recent[1] = nullptr;
  w.wait_states = w.all_usable_from = 0;
  memset(w.usable_from, 0, sizeof w.usable_from);
  memset(w.awaited_v, 0, sizeof w.awaited_v), memset(w.awaited_s, 0, sizeof w.awaited_s);
}

// Each wave goes to the SIMD that has the fewest.
inline Block* start_block(Cu& cu, u64 index, u64 time) {
  Block* block = block_pool.take();
  block->lds.resize(launch->lds_bytes);
  fill_with_garbage(block->lds.data(), launch->lds_bytes);
  if (!launch->is_timed && block->uses.size() < launch->lds_bytes)
    block->uses.resize(launch->lds_bytes);
  ++block->epoch;
  block->steps = 0;
  block->waves.clear();
  const int threads = launch->block[0] * launch->block[1] * launch->block[2];
  for (int k = 0; 64 * k < threads; ++k) {
    Wave& w = *block->waves.emplace_back(wave_pool.take());
    w.block = block, w.index = k, w.time = time;
    w.simd = std::min_element(cu.waves_on, cu.waves_on + 4) - cu.waves_on;
    ++cu.waves_on[w.simd];
    start_wave(w, index, threads);
  }
  cu.blocks.push_back(block);
  return block;
}

inline void end_block(Cu& cu, Block* block) {
  for (Wave* w : block->waves) --cu.waves_on[w->simd], wave_pool.idle.push_back(w);
  std::erase(cu.blocks, block);
  block_pool.idle.push_back(block);
}

inline bool can_run(const Wave& w) { return !w.has_ended && !w.is_at_barrier; }

inline u64 time_of(const Block& block) {
  u64 time = 0;
  for (const Wave* w : block.waves) time = std::max(time, w->time);
  return time;
}
