// A block group is the blocks that share a row: one block, or several neighbours in a cluster.
//
// Members only write to each other's shared memory, and each waits for everything that is sent to
// it before it ends. So no block touches one that has ended, and the groups of a cluster never wait
// for each other.
//
// Exchanges alternate between two channels: histograms, and then ranges or boundary candidates. A
// block sends on one only after it has heard from every member on the other, so it never overwrites
// what a slower block is still reading.
#pragma once

#include "select/block.cuh"

namespace dsa::select {

template <class Group>
concept BlockGroup = requires(const Group group) {
  // Whether it can have more than one block. If so, it has the functions of ClusterGroup.
  { Group::kCanShare } -> Is<bool>;
  { group.size_bits } -> Is<int>;  // The logarithm of its size.
  { group.member } -> Is<int>;     // This block's index in it.
  { group.size() } -> Is<int>;
};

struct SingleBlock {
  static constexpr bool kCanShare = false;
  static constexpr int size_bits = 0;
  static constexpr int member = 0;

  static DSA_DEVICE int size() { return 1; }
};

struct ClusterGroup {
  static constexpr bool kCanShare = true;
  enum Channel { kHistograms, kOutcome };

  int exchange_offset;  // Of the GroupExchange, in the block's dynamic shared memory.
  int size_bits;
  int member;
  int first_block;      // The index of member 0 in the cluster.
  uint32_t phases = 0;  // The parity of each channel's barrier.

  DSA_DEVICE int size() const { return 1 << size_bits; }
  DSA_DEVICE GroupExchange& exchange() const {
    return *reinterpret_cast<GroupExchange*>(shared_memory() + exchange_offset);
  }

  // Visits this warp's share of the members.
  template <class Visitor>
  DSA_DEVICE void for_members_of_warp(Visitor visit) const {
#pragma unroll
    for (int first = 0; first < kMaxGroupBlocks; first += kWarps) {
      if (first + warp_index() < size()) visit(first + warp_index());
    }
  }

  // Writes `message` to the same `place` in the shared memory of member `to`.
  template <class Message>
  DSA_DEVICE void send(Channel channel, int to, void* place, const Message& message) const {
    send_to_block(first_block + to, place, message, exchange().barriers[channel]);
  }

  // The first warp calls this, as do any others that will read. Then every thread calls finish().
  DSA_DEVICE void receive(Channel channel, int bytes) const {
    if (thread_index() == 0) expect_bytes(exchange().barriers[channel], bytes);
    wait_for_bytes(exchange().barriers[channel], phases >> channel & 1);
    warp_sync();
  }

  DSA_DEVICE void finish(Channel channel) { phases ^= 1u << channel; }
};

// Joins one range from each member.
template <BlockGroup Group>
DSA_DEVICE KeyRange group_range(Group& group, KeyRange of_block) {
  if constexpr (Group::kCanShare) {
    if (group.size() == 1) return of_block;
    KeyRange* ranges = group.exchange().ranges;
    if (thread_index() < group.size()) {
      group.send(Group::kOutcome, thread_index(), ranges + group.member,
                 bit_cast<uint64_t>(of_block));
    }
    group.receive(Group::kOutcome, group.size() * sizeof(KeyRange));
    group.finish(Group::kOutcome);
    return warp_range(ranges[lane_index() & (group.size() - 1)]);
  }
  return of_block;
}

}  // namespace dsa::select
