// A team's work: for each page, multiply on the tensor cores, then sum over heads and store. While
// one team sums, the other has the tensor cores.
#pragma once

#include "kernels/indexer/sm90/head_sums.cuh"
#include "kernels/indexer/sm90/segments.cuh"
#include "platform/nvidia/sm90/wgmma.cuh"

namespace dsa::indexer::sm90 {

template <class Memory>
class Team {
 public:
  DSA_DEVICE Team(const Chunk& chunk, Memory& memory, int index)
      : chunk_(chunk), memory_(memory), index_(index) {}

  DSA_DEVICE void run(Segments<Memory>& segments) {
    segments.for_each([&](const Segment& segment) {
      const TileShape shape(segment.tile.rows, kHeads);
      if (shape.splits_rows && index_ == 1) pass_queries();
      score_with<1, 2, 3, 4, 8>(shape, segment);
      if (shape.splits_rows && index_ == 0) pass_queries();
      if (chunk_.forces_tokens()) force_tokens(segment);
    });
  }

 private:
  static constexpr int kHeads = Memory::kHeads;

  template <int kRows, int... kOthers>
  DSA_DEVICE void score_with(const TileShape& shape, const Segment& segment) {
    if constexpr (kRows * kHeads < Memory::kColumns) {
      if (shape.team_rows != kRows) return score_with<kOthers...>(shape, segment);
    }
    score<kRows>(segment, shape.splits_rows);
  }

  // Lets go of the other team's buffer of queries. The first team does so last, since its own
  // buffer is filled first, and it can start on that.
  DSA_DEVICE void pass_queries() {
    memory_.query_ring.wait_until_filled(buffer_);
    memory_.query_ring.release(buffer_);
    buffer_.advance();
  }

  template <int kRows>
  DSA_DEVICE void score(const Segment& segment, bool splits_rows) {
    using Sums = HeadSums<kHeads, kRows>;
    // The widest product goes in halves, so that the first is summed while the second is made.
    constexpr bool kInHalves = kRows * kHeads == kTeamColumns;
    constexpr int kDots = Sums::kPairs * (kInHalves ? 2 : 4);
    constexpr int kHalfDescriptor = kTeamColumns / 2 * kLineBytes / 16;
    const Tile& tile = segment.tile;
    memory_.query_ring.wait_until_filled(buffer_);
    const int first_row = splits_rows ? index_ * kRows : 0;
    const Sums sums(memory_.weights[buffer_.index],
                    {chunk_.scores.row(tile.first_row + first_row), chunk_.scores.stride},
                    tile.rows - first_row);
    const uint64_t queries = matrix_descriptor(shared_address(memory_.queries[buffer_.index]));
    const int thread = thread_index() % kTeamThreads;
    const int scale_offsets[2] = {scale_offset(key_of(thread, 0)), scale_offset(key_of(thread, 1))};

    // A single row leaves the tensor cores mostly idle, so that latency limits it. Its scores are
    // stored while the next page's product is made.
    constexpr bool kDefers = kRows == 1;
    typename Sums::Page summed = {.index = tile.spans};
    const int stride = splits_rows ? 1 : kStepPages;
#pragma unroll 1
    for (int32_t page = segment.begin * kStepPages + (splits_rows ? 0 : index_);
         page < segment.end * kStepPages; page += stride) {
      const bool is_odd = page & 1;
      const uint8_t* data = memory_.pages[stage_.index][is_odd];
      const uint64_t keys = matrix_descriptor(shared_address(data));
      if (!splits_rows || !is_odd) memory_.page_ring.wait_until_filled(stage_);
      float early[kDots], late[kDots];
      start_product(early, keys, queries);
      if (kInHalves) start_product(late, keys, queries + kHalfDescriptor);
      if (kDefers) sums.store(summed, tile.spans);
      summed = {.scales = {*reinterpret_cast<const float*>(data + scale_offsets[0]),
                           *reinterpret_cast<const float*>(data + scale_offsets[1])},
                .index = page};
      if constexpr (kInHalves) {
        finish_product<1>(early);
        sums.template add<0>(early, summed);
      }
      finish_product<0>(kInHalves ? late : early);
      if (!splits_rows || is_odd) {
        memory_.page_ring.release(stage_);
        stage_.advance();
      }
      sums.template add<Sums::kPairs - kDots / 4>(kInHalves ? late : early, summed);
      if (!kDefers) sums.store(summed, tile.spans);
    }
    if (kDefers) sums.store(summed, tile.spans);
    memory_.query_ring.release(buffer_);
    buffer_.advance();
  }

  // The barrier puts both teams' scores ahead of what overwrites them.
  DSA_DEVICE void force_tokens(const Segment& segment) const {
    sync_some_threads<kTeams * kTeamThreads>(1);
#pragma unroll 1
    for (int row = warp_index(); row < segment.tile.rows; row += kTeamWarps) {
      chunk_.force_tokens(segment.tile.first_row + row, segment.first_key(), segment.end_key(),
                          lane_index(), kWarpSize);
    }
  }

  const Chunk& chunk_;
  Memory& memory_;
  const int index_;
  RingCursor<Memory::kStages> stage_;
  RingCursor<kTeams> buffer_;
};

}  // namespace dsa::indexer::sm90
