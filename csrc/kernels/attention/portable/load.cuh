// The loaders: they copy a row's keys to shared memory, a leaf at a time.
#pragma once

#include "kernels/attention/portable/named_keys.cuh"

namespace dsa::attention::portable {

inline constexpr int kKeyVectors = sizeof(Key) / sizeof(Bytes16);

// A key's weight is then zero, but a NaN that the buffer still held would spoil the sums.
DSA_DEVICE void clear(Key& key) {
#pragma unroll 1
  for (int i = 0; i < kKeyVectors; ++i) reinterpret_cast<Bytes16*>(&key)[i] = {};
}

// In the first lap it does not wait.
template <class Memory>
DSA_DEVICE void wait_until_emptied(Memory& memory, Cursor<Memory::kBuffers> cursor) {
  wait_at(memory.emptied[cursor.buffer()], cursor.lap_parity() ^ 1);
}

// Each loader has the slot of one key, or -1 if the leaf has no such key.
template <int kTiles>
DSA_DEVICE void fill(BlockMemory<Form::kSm90, kTiles>& memory, Cursor<2> cursor, const Params& call,
                     int32_t slot, int key_count) {
  Key& key = memory.leaves[cursor.buffer()][loader_index()];
  TransactionBarrier& filled = memory.filled[cursor.buffer()];
  wait_until_emptied(memory, cursor);
  if (slot >= 0) {
    copy_bytes(&key, &call.cache[slot], sizeof(Key), filled);
  } else if (key_count > 0) {
    clear(key);
    hand_over_to_copies();
  }
  if (loader_index() == 0) memory.key_counts[cursor.buffer()] = key_count;
  expect_bytes(filled, slot >= 0 ? sizeof(Key) : 0);
}

template <int kTiles>
DSA_DEVICE void fill(BlockMemory<Form::kSm80, kTiles>& memory, Cursor<1> cursor, const Params& call,
                     int32_t slot, int key_count) {
  // While the workers have the only buffer, the key can come as far as L2.
  if (cursor.turn > 0 && slot >= 0) {
    for (int at = 0; at < int{sizeof(Key)}; at += 64) {
      prefetch(reinterpret_cast<const char*>(&call.cache[slot]) + at);
    }
  }
  wait_until_emptied(memory, cursor);
  // A warp copies its keys one by one, with adjacent vectors in adjacent lanes.
  const int first = loader_index() - lane_index(), count = min(key_count - first, kWarpSize);
#pragma unroll 8
  for (int i = 0; i < count; ++i) {
    auto* to = reinterpret_cast<Bytes16*>(&memory.leaves[0][first + i]) + lane_index();
    auto* from = reinterpret_cast<const Bytes16*>(&call.cache[read_lane(slot, i)]) + lane_index();
    copy_vector_async(to, from);
    if (lane_index() + kWarpSize < kKeyVectors) copy_vector_async(to + kWarpSize, from + kWarpSize);
  }
  if (slot < 0 && key_count > 0) clear(memory.leaves[0][loader_index()]);
  if (loader_index() == 0) memory.key_counts[0] = key_count;
  wait_for_async_copies();
  arrive_at(memory.filled[0]);
}

// After a block's first span the loaders are ahead of the workers, who then find these in L2.
DSA_DEVICE void prefetch_queries(const Launch& launch, const Span& span) {
  constexpr int kStep = 64 / sizeof(BFloat16), kHeadLoaders = 8;
  const int head = loader_index() / kHeadLoaders, first = loader_index() % kHeadLoaders * kStep;
  if (head >= min(launch.plan.block_heads, launch.call.heads - span.first_head)) return;
  const BFloat16* latent = launch.call.q_latent.at(span.row, span.first_head + head);
  prefetch(latent + first);
  prefetch(latent + first + Key::kLatentSize / 2);
  if (first < Key::kRopeSize) {
    prefetch(launch.call.q_rope.at(span.row, span.first_head + head) + first);
  }
}

template <class Memory>
DSA_DEVICE void load(const Launch& launch, Memory& memory) {
  const Params& call = launch.call;
  Cursor<Memory::kBuffers> cursor;
  for_each_span(launch, [&](const Span& span) {
    const NamedKeys named(call, span, memory.census);
    for (int leaf = span.first_leaf; leaf < span.end_leaf; ++leaf, ++cursor.turn) {
      const int key_count = min(max(named.count() - leaf * kLeafKeys, 0), kLeafKeys);
      int32_t slot = -1;
      if (key_count > 0) {
        const int column = named.column_of(leaf * kLeafKeys + min(loader_index(), key_count - 1));
        if (loader_index() < key_count) slot = call.slots_of(span.row)[column];
      }
      fill(memory, cursor, call, slot, key_count);
      if (leaf == span.first_leaf && cursor.turn > 0) prefetch_queries(launch, span);
    }
    if (loader_index() == 0) call.check_length(span.row);
    sync_loaders();  // The census is free again.
  });
}

}  // namespace dsa::attention::portable
