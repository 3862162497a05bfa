// The top-k kernel: find the block's row and team, select, and write the winners.
#pragma once

#include "kernels/topk/assign.cuh"
#include "kernels/topk/jobs.cuh"
#include "kernels/topk/resident.cuh"
#include "kernels/topk/stream.cuh"
#include "targets.h"

namespace dsa::topk {

// A launch sizes the survivor list to its device's budget. The least that will do has a bin for
// each resident item, and room beyond k survivors for a full list to be cut back.
inline constexpr int kLeastSharedBytes =
    sizeof(Shared) + max(kMaxItems, 2 * kMaxK * kBytesPerSurvivor);
static_assert(SGL_TOPK_DYNAMIC_SMEM_BYTES >= kLeastSharedBytes);
static_assert(kTeamSharedOffset >= kLeastSharedBytes && kTeamSharedOffset % 16 == 0);

template <class Job>
struct Launch {
  Job job;
  int survivor_capacity;

  int cluster_bits;
  bool cluster_for_each_row;
};

template <class Job, class Blocks>
DSA_DEVICE void select_row(const Launch<Job>& launch, int row_index, Blocks& team) {
  using Score = typename Job::Score;
  const Job& job = launch.job;
  const int k = job.params.k;
  const Row row(job.params, row_index);
  const Slice<Score> source = job.source(row);
  if constexpr (Blocks::kShares) {
    // A seat is given before the length is known, or cut to what the tensors hold.
    team.size_bits = min(team.size_bits, best_team_bits(source.length()));
    if (team.rank >= team.size()) return;
  }
  if (source.length() <= k) return job.write_without_selecting(row);

  Slice<Score> slice = source;
  int longest_slice = source.length();
  if (team.size_bits > 0) {
    longest_slice = share_stride(((source.length() - 1) >> team.size_bits) + 1);
    slice = source.share(team.rank, longest_slice);
  }
  if (source.begin + longest_slice - source.align_down(source.begin) <= kMaxItems) {
    const ResidentItems<Score> items(slice);
    const Winners winners = select_resident<kMaxItems>(source, items, team, k);
    release_next_kernel();
    job.write(row, items, winners);
  } else {
    Survivors<Score> items{.capacity = launch.survivor_capacity};
    const Winners winners = select_streamed(source, slice, team, k, items);
    release_next_kernel();
    job.write(row, items, winners);
  }
}

template <class Job>
DSA_KERNEL(kThreads, kBlocksPerMultiprocessor)
void topk_solo(const Launch<Job> launch) {
  clear_histogram();
  wait_for_prior_kernels();
  Solo solo;
  select_row(launch, blockIdx.x, solo);
}

// For many rows that are all resident. It needs half the registers, so twice the blocks overlap.
template <class Score>
DSA_KERNEL(kThreads, kShortBlocksPerMultiprocessor)
void topk_short(const WholeRows<Score> job) {
  clear_histogram();
  wait_for_prior_kernels();
  const Row row(job.params, blockIdx.x);
  const Slice<Score> source = job.source(row);
  if (source.length() <= job.params.k) return job.write_without_selecting(row);
  Solo solo;
  const ResidentItems<Score> items(source);
  const Winners winners = select_resident<kMaxItems / 2>(source, items, solo, job.params.k);
  release_next_kernel();
  job.write(row, items, winners);
}

template <class Job>
DSA_KERNEL(kThreads, kBlocksPerMultiprocessor)
void topk_teams(const Launch<Job> launch) {
  // All that needs no global memory overlaps the end of the kernel before.
  clear_histogram();
  prepare_to_deal();
  if (thread_index() == 0) {
    for (Mailbox& mailbox : team_shared().mailboxes) open_mailbox(mailbox);
  }
  __syncthreads();
  cluster_sync();
  wait_for_prior_kernels();

  const int block = blockIdx.x;
  const int in_cluster = block & ((1 << launch.cluster_bits) - 1);
  const Seat seat = launch.cluster_for_each_row
                        ? Seat{block >> launch.cluster_bits, launch.cluster_bits, in_cluster}
                        : deal_blocks(launch.job.params, launch.cluster_bits);
  if (seat.row < 0) return;
  Team team{seat.team_bits, seat.rank, in_cluster - seat.rank};
  select_row(launch, seat.row, team);
}

}  // namespace dsa::topk
