// The metadata copy on the GPU. Every region has blocks of its own, so that no field waits for
// another and the whole copy takes one trip to memory.
#include "kernels/metadata_copy/tuning.h"
#include "platform/runtime.cuh"

namespace dsa::metadata_copy {
namespace {

// Sized by the group, because a launch costs more as its parameters grow.
template <int kDestinations>
struct Plan {
  struct Job {
    Region<kDestinations> region;
    uint32_t pieces_per_row;
    bool is_aligned;  // Every row of every matrix is dense and starts on a 16-byte boundary.
  };

  uint32_t first_block[kMaxRegions];  // Past the grid for an unused job.
  int32_t piece_columns;
  LiveLengths live_lengths;
  Job jobs[kMaxRegions];
};

// A run of columns in one row of each matrix.
template <int kDestinations>
struct Piece {
  const int32_t* source;
  int32_t* destinations[kDestinations];
  int32_t columns;
};

template <int kDestinations>
DSA_DEVICE void copy_vectors(const Piece<kDestinations>& piece, int member) {
  const int vectors = piece.columns / kVectorColumns;
  const int leftover = vectors * kVectorColumns + member;
  Bytes16 loaded[kMaxVectorsPerThread];
#pragma unroll
  for (int i = 0; i < kMaxVectorsPerThread; ++i) {
    const int vector = i * kTeamThreads + member;
    if (vector < vectors) loaded[i] = load_once(piece.source + vector * kVectorColumns);
  }
  const int32_t last = leftover < piece.columns ? piece.source[leftover] : 0;
#pragma unroll
  for (int32_t* destination : piece.destinations) {
#pragma unroll
    for (int i = 0; i < kMaxVectorsPerThread; ++i) {
      const int vector = i * kTeamThreads + member;
      if (vector < vectors) reinterpret_cast<Bytes16*>(destination)[vector] = loaded[i];
    }
    if (leftover < piece.columns) destination[leftover] = last;
  }
}

template <int kDestinations>
DSA_DEVICE void copy_elements(const Piece<kDestinations>& piece,
                              const Region<kDestinations>& region, int member) {
  constexpr int kInFlight = 8;
#pragma unroll 1
  for (int first = member; first < piece.columns; first += kInFlight * kTeamThreads) {
    int32_t loaded[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int column = first + i * kTeamThreads;
      if (column < piece.columns) loaded[i] = piece.source[column * region.source.column_stride];
    }
#pragma unroll
    for (int d = 0; d < kDestinations; ++d) {
      const int64_t stride = region.destinations[d].column_stride;
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int column = first + i * kTeamThreads;
        if (column < piece.columns) piece.destinations[d][column * stride] = loaded[i];
      }
    }
  }
}

template <int kDestinations>
DSA_KERNEL(kThreads, 4)
void copy_regions(const Plan<kDestinations> plan) {
  // Find this team's piece. It needs only the parameters, so it overlaps the kernel ahead.
  int job_index = 0;
#pragma unroll
  for (int i = 1; i < kMaxRegions; ++i) job_index += blockIdx.x >= plan.first_block[i];
  const auto& job = plan.jobs[job_index];
  const Region<kDestinations>& region = job.region;
  const uint32_t team =
      (blockIdx.x - plan.first_block[job_index]) * kTeamsPerBlock + threadIdx.x / kTeamThreads;
  const int32_t row = min<uint32_t>(team / job.pieces_per_row, region.rows - 1);
  // The spare teams of a region's last block start past the end of its last row.
  const int32_t first = (team - row * job.pieces_per_row) * plan.piece_columns;
  const auto start_of = [&](const Matrix& matrix) {
    return matrix.data + row * matrix.row_stride + first * matrix.column_stride;
  };
  Piece<kDestinations> piece;
  piece.source = start_of(region.source);
#pragma unroll
  for (int d = 0; d < kDestinations; ++d) piece.destinations[d] = start_of(region.destinations[d]);

  wait_for_prior_kernels();
  release_next_kernel();

  piece.columns = min(columns_to_copy(region, plan.live_lengths, row) - first, plan.piece_columns);
  if (piece.columns <= 0) return;
  const int member = threadIdx.x % kTeamThreads;
  if (job.is_aligned) {
    copy_vectors(piece, member);
  } else {
    copy_elements(piece, region, member);
  }
}

bool is_aligned(const Matrix& matrix, int32_t rows) {
  return matrix.column_stride == 1 && (rows == 1 || matrix.row_stride % kVectorColumns == 0) &&
         reinterpret_cast<uintptr_t>(matrix.data) % sizeof(Bytes16) == 0;
}

template <int kDestinations>
void launch_group(const Params& params, GpuContext& gpu) {
  int64_t elements = 0;
  for (int i = 0; i < params.region_count; ++i) {
    elements += int64_t{params.regions[i].rows} * params.regions[i].columns;
  }
  Plan<kDestinations> plan{};
  plan.piece_columns = piece_columns(elements, gpu.device);
  plan.live_lengths = params.live_lengths;
  for (uint32_t& first_block : plan.first_block) first_block = UINT32_MAX;

  uint32_t blocks = 0;
  for (int i = 0; i < params.region_count; ++i) {
    const auto& region = params.regions[i];
    auto& job = plan.jobs[i];
    job.region = {region.rows, region.columns, region.tokens_per_column, region.source, {}};
    job.pieces_per_row = ceil_div(region.columns, plan.piece_columns);
    job.is_aligned = is_aligned(region.source, region.rows);
    for (int d = 0; d < kDestinations; ++d) {
      job.region.destinations[d] = region.destinations[d];
      job.is_aligned &= is_aligned(region.destinations[d], region.rows);
    }
    plan.first_block[i] = blocks;
    blocks += ceil_div<uint32_t>(region.rows * job.pieces_per_row, kTeamsPerBlock);
  }
  launch<copy_regions<kDestinations>>({.grid = blocks, .block = kThreads}, gpu, plan);
}

}  // namespace

void run_gpu(const Params& params, GpuContext& gpu) {
  constexpr void (*kLaunchers[kMaxDestinations])(const Params&, GpuContext&) = {
      launch_group<1>, launch_group<2>, launch_group<3>, launch_group<4>};
  kLaunchers[params.destination_count - 1](params, gpu);
}

}  // namespace dsa::metadata_copy
