// The workers: they score a leaf, weigh it and sum it, and then join it into the tree.
#pragma once

#include "kernels/attention/portable/load.cuh"
#include "kernels/attention/portable/sums.cuh"
#include "kernels/attention/portable/weigh.cuh"

namespace dsa::attention::portable {

// What a leaf completes. Where each leaf is a part, it passes as a branch of its own.
struct LeafPlace {
  bool ends_span, ends_branch;
  int part;  // Of the row, if the plan splits rows.

  DSA_DEVICE LeafPlace(const Plan& plan, const Span& span, uint32_t leaf)
      : ends_span(int(leaf) + 1 == span.end_leaf),
        ends_branch(ends_span || plan.part_leaves == 1 || (leaf + 1) % kBranchLeaves == 0),
        part(plan.part_leaves == 1 ? leaf : leaf / kBranchLeaves) {}
};

// One head's softmax up the tree. One lane keeps it, and posts the joins that all sums then follow.
struct SoftmaxTree {
  Softmax branch, row;

  template <class Memory>
  DSA_DEVICE void add(const WeighedLeaf& leaf, const LeafPlace& place, const Launch& launch,
                      const Span& span, int block_head, Memory& memory) {
    const Params& call = launch.call;
    const int head = span.first_head + block_head;
    memory.units[block_head] = leaf.units;
    memory.boards[block_head].leaf_into_branch = branch.join(leaf.softmax);
    if (!place.ends_branch) return;
    if (launch.plan.splits_rows()) {
      if (head < call.heads) launch.parts_of(span.row, head)[place.part].softmax = branch;
    } else {
      memory.boards[block_head].branch_into_row = row.join(branch);
      if (place.ends_span && head < call.heads) {
        memory.normalisers[block_head] = row.normaliser(call, head);
        if (call.lse.data) *call.lse.at(span.row, head) = row.log_sum();
      }
    }
    branch = {};
  }
};

// The same for the sums, of which every lane keeps some.
template <int kTiles>
struct SumTree {
  Sums<kTiles> branch, row;

  template <class Memory>
  DSA_DEVICE void add(const Sums<kTiles>& leaf, const LeafPlace& place, const Launch& launch,
                      const Span& span, const Memory& memory) {
    branch.join(leaf, memory.boards, &Board::leaf_into_branch);
    if (!place.ends_branch) return;
    if (launch.plan.splits_rows()) {
      branch.write_part(launch, span, place.part);
    } else {
      row.join(branch, memory.boards, &Board::branch_into_row);
      if (place.ends_span) row.write_output(launch.call, span, memory.normalisers);
    }
    branch = {};
  }
};

template <Form kForm, int kTiles>
DSA_DEVICE void work(const Launch& launch, BlockMemory<kForm, kTiles>& memory) {
  Cursor<BlockMemory<kForm, kTiles>::kBuffers> cursor;
  for_each_span(launch, [&](const Span& span) {
    const Queries<kForm, kTiles> queries(launch.call, span, memory);
    SoftmaxTree softmax_tree;
    SumTree<kTiles> sum_tree;
    for (int leaf = span.first_leaf; leaf < span.end_leaf; ++leaf, ++cursor.turn) {
      const LeafPlace place(launch.plan, span, leaf);
      wait_at(memory.filled[cursor.buffer()], cursor.lap_parity());
      const Key* keys = memory.leaves[cursor.buffer()];
      const int key_count = memory.key_counts[cursor.buffer()];

      WeighedLeaf weighed = {};
      if (key_count > 0) {
        HalfScores<kForm, kTiles> scores;
        scores.add_rope(keys, queries);
        scores.add_latent(keys, queries);
        sync_workers();  // What the boards held is no longer read.
        scores.post(memory.boards);
        sync_workers();
        weighed = weigh<kForm, kTiles>(launch.call, span.row, keys, key_count, memory.boards);
      } else {
        sync_workers();
      }
      if (lane_index() < kTiles) {
        const int head = lane_index() * kTileHeads + warp_index();
        softmax_tree.add(weighed, place, launch, span, head, memory);
      }
      sync_workers();

      Sums<kTiles> sums;
      if (key_count > 0) sums.template add_leaf<kForm>(keys, memory.boards);
      arrive_at(memory.emptied[cursor.buffer()]);
      sums.multiply_by(memory.units);
      sum_tree.add(sums, place, launch, span, memory);
    }
  });
}

}  // namespace dsa::attention::portable
