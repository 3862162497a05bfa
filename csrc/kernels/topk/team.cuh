// The blocks that share a row: one alone, or several neighbours in a cluster.
//
// Members only ever push to each other, and each waits for everything sent to it before it ends.
// So no block touches one that has gone, and the teams of a cluster never wait for each other.
// Exchanges alternate between two mailboxes, histograms and then ranges or finalists. A block can
// send to one only after it has heard from everybody through the other, so it never overwrites
// what a slower block is still reading.
#pragma once

#include "kernels/topk/block.cuh"

namespace dsa::topk {

struct Solo {
  static constexpr bool kShares = false;
  static constexpr int size_bits = 0;
  static constexpr int rank = 0;

  static DSA_DEVICE int size() { return 1; }
};

// Rows are sorted by the logarithm of the team that they could use.
inline constexpr int kRowClasses = 13;
static_assert(int64_t{kShortestDealtSlice} << (kRowClasses - 1) >= kMaxWidth);

struct alignas(16) TeamShared {
  uint16_t counts_through_bin[kLargestTeam][kBins];
  KeyRange ranges[kLargestTeam];
  Mailbox mailboxes[2];
  uint32_t rows_of_class[kRowClasses][kMostDealtRows / 32];
};

// It follows the pool.
inline constexpr int kTeamSharedOffset = kPairedSharedBytes - sizeof(TeamShared);

DSA_DEVICE TeamShared& team_shared() {
  return *reinterpret_cast<TeamShared*>(shared_memory() + kTeamSharedOffset);
}

struct Team {
  static constexpr bool kShares = true;
  enum Channel { kHistograms, kOutcome };

  int size_bits;
  int rank;
  int first_block;  // In the cluster.
  uint32_t phases = 0;

  DSA_DEVICE int size() const { return 1 << size_bits; }

  // Shares the members out among the block's warps.
  template <class Visitor>
  DSA_DEVICE void for_members_of_warp(Visitor visit) const {
#pragma unroll
    for (int first = 0; first < kLargestTeam; first += kWarps) {
      if (first + warp_index() < size()) visit(first + warp_index());
    }
  }

  // Writes `message` to the same `place` in one member's shared memory.
  template <class Message>
  DSA_DEVICE void send(Channel channel, int member, void* place, const Message& message) const {
    send_to_block(first_block + member, place, message, team_shared().mailboxes[channel]);
  }

  // For the first warp and whichever others will read. Afterwards every thread calls finish().
  DSA_DEVICE void receive(Channel channel, int bytes) const {
    if (thread_index() == 0) expect_bytes(team_shared().mailboxes[channel], bytes);
    wait_for_bytes(team_shared().mailboxes[channel], phases >> channel & 1);
    warp_sync();
  }

  DSA_DEVICE void finish(Channel channel) { phases ^= 1u << channel; }
};

template <class Blocks>
DSA_DEVICE KeyRange team_range(Blocks& team, KeyRange of_block) {
  if constexpr (Blocks::kShares) {
    if (team.size() == 1) return of_block;
    KeyRange* ranges = team_shared().ranges;
    if (thread_index() < team.size()) {
      team.send(Team::kOutcome, thread_index(), ranges + team.rank, bit_cast<uint64_t>(of_block));
    }
    team.receive(Team::kOutcome, team.size() * sizeof(KeyRange));
    team.finish(Team::kOutcome);
    return warp_range(ranges[lane_index() & (team.size() - 1)]);
  }
  return of_block;
}

}  // namespace dsa::topk
