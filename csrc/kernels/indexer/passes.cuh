// The passes over a chunk's requests and rows that every GPU scorer makes.
#pragma once

#include "kernels/indexer/faults.h"
#include "kernels/indexer/schedule.h"
#include "platform/device.cuh"

namespace dsa::indexer {

// By a block. For each of the chunk's tiles, one thread calls visit(tile).
template <int kThreads, class Visitor>
DSA_DEVICE void for_each_tile(const Chunk& chunk, int most_rows, Visitor visit) {
  // Finding the chunk's own requests takes about as long as going through this many.
  constexpr int kMostScannedRequests = 16 * kThreads;
  const int32_t requests = chunk.inputs.requests;
  const Range scanned = requests <= kMostScannedRequests ? Range{0, requests} : chunk.requests();
  // Where requests are few, each has several threads: a prefill has hundreds of tiles.
  const int sharing_bits =
      max(7 - bit_width(static_cast<uint32_t>(scanned.end - scanned.begin) / 2), 0);
  static_assert(kThreads % (1 << 7) == 0);
#pragma unroll 1
  for (int request = scanned.begin + (thread_index() >> sharing_bits); request < scanned.end;
       request += kThreads >> sharing_bits) {
    for_each_tile_of(chunk, request, most_rows, visit, thread_index() & ((1 << sharing_bits) - 1),
                     1 << sharing_bits);
  }
}

// By a warp, as one of `workers`. They take the rows in turn, each with one in every lane, and also
// describe them.
DSA_DEVICE void inspect_rows(const Chunk& chunk, uint32_t worker, uint32_t workers) {
#pragma unroll 1
  for (int first = worker; first < chunk.rows; first += workers * kWarpSize) {
    const int row = first + lane_index() * workers;
    LiveRow live{};
    if (row < chunk.rows) {
      live = chunk.live_row(row);
      chunk.describe_row(row, live);
      inspect_length(chunk, row, live);
    }
    const int32_t first_page = is_unscored(chunk, live) ? *chunk.pages_of(live.request) : 0;
    for_each_one(ballot(is_unscored(chunk, live)), [&](int lane) {
      const auto from_lane = [&](int32_t value) -> int32_t { return read_lane(value, lane); };
      inspect_unscored(chunk, {from_lane(live.request), from_lane(live.length)},
                       from_lane(first_page), lane_index(), kWarpSize);
    });
  }
  inspect_bounds(chunk, worker * kWarpSize + lane_index(), workers * kWarpSize);
}

}  // namespace dsa::indexer
