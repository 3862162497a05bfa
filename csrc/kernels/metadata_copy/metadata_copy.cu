// The metadata copy on the GPU. Every region has blocks of its own, so that no field waits for
// another and the whole copy takes one trip to memory.
#include "kernels/metadata_copy/tuning.h"
#include "platform/overlap.cuh"
#include "platform/runtime.cuh"

namespace dsa::metadata_copy {
namespace {

// Sized by the group, because a launch costs more as its parameters grow.
template <int kDestinations>
struct LaunchPlan {
  struct RegionPlan {
    Region<kDestinations> region;
    uint32_t pieces_per_row;
    bool is_aligned;  // Every row of every matrix is dense and starts on a 16-byte boundary.
  };

  uint32_t first_block[kMaxRegions];  // Past the grid for an unused region.
  LiveLengths live_lengths;
  RegionPlan regions[kMaxRegions];
  FaultSink faults;
};

// Where a thread starts in each matrix, and the columns from there to the end of its piece.
template <int kDestinations>
struct ThreadStart {
  const int32_t* source;
  int32_t* destinations[kDestinations];
  int32_t columns;
};

// The source has just been written, so it is in the cache. Plain stores would evict it unread.
template <int kVectors, int kDestinations>
DSA_DEVICE void copy_vectors(const ThreadStart<kDestinations>& own) {
  constexpr int kStep = kPieceThreads * kVectorColumns;
  Bytes16 loaded[kVectors];
#pragma unroll
  for (int i = 0; i < kVectors; ++i) loaded[i] = load_once(own.source + i * kStep);
#pragma unroll
  for (int32_t* destination : own.destinations) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) store_streaming(destination + i * kStep, loaded[i]);
  }
}

template <int kElements, int kDestinations>
DSA_DEVICE void copy_elements(const ThreadStart<kDestinations>& own,
                              const Region<kDestinations>& region) {
  int32_t loaded[kElements];
  const int32_t* from = own.source;
#pragma unroll
  for (int i = 0; i < kElements; ++i, from += kPieceThreads * region.source.column_stride) {
    if (i * kPieceThreads < own.columns) loaded[i] = *from;
  }
#pragma unroll
  for (int d = 0; d < kDestinations; ++d) {
    int32_t* to = own.destinations[d];
#pragma unroll
    for (int i = 0; i < kElements;
         ++i, to += kPieceThreads * region.destinations[d].column_stride) {
      if (i * kPieceThreads < own.columns) *to = loaded[i];
    }
  }
}

template <int kDestinations, int kVectors>
DSA_KERNEL(kThreads, kBlocksPerMultiprocessor)
void copy_regions(const LaunchPlan<kDestinations> plan) {
  constexpr int kPieceColumns = piece_columns(kVectors);

  // Find this thread's piece. It needs only the parameters, so it overlaps the kernel ahead.
  int region_index = 0;
#pragma unroll
  for (int i = 1; i < kMaxRegions; ++i) region_index += blockIdx.x >= plan.first_block[i];
  const auto& planned = plan.regions[region_index];
  const Region<kDestinations>& region = planned.region;
  const uint32_t piece =
      (blockIdx.x - plan.first_block[region_index]) * kPiecesPerBlock + threadIdx.x / kPieceThreads;
  const int32_t row = piece / planned.pieces_per_row;
  const int32_t first = piece % planned.pieces_per_row * kPieceColumns;
  if (row >= region.rows) return;

  // Only live lengths need memory to say where the piece ends.
  int32_t columns = region.columns;
  if (region.tokens_per_column != 0) {
    wait_for_prior_kernels();
    columns = columns_to_copy(region, plan.live_lengths, row, plan.faults,
                              first == 0 && threadIdx.x % kPieceThreads == 0);
  }

  // A whole, aligned piece goes in vectors, and any other element by element.
  const bool in_vectors = planned.is_aligned && columns - first >= kPieceColumns;
  const int32_t start = first + threadIdx.x % kPieceThreads * (in_vectors ? kVectorColumns : 1);
  const auto start_of = [&](const Matrix& matrix) {
    return matrix.data + row * matrix.row_stride + start * matrix.column_stride;
  };
  ThreadStart<kDestinations> own;
  own.source = start_of(region.source);
#pragma unroll
  for (int d = 0; d < kDestinations; ++d) own.destinations[d] = start_of(region.destinations[d]);
  own.columns = columns - start;

  wait_for_prior_kernels_with(own.source, own.destinations[kDestinations - 1]);
  release_next_kernel();
  if (in_vectors) {
    copy_vectors<kVectors>(own);
  } else if (own.columns > 0) {
    copy_elements<kVectors * kVectorColumns>(own, region);
  }
}

bool is_aligned(const Matrix& matrix, int32_t rows) {
  return matrix.column_stride == 1 && (rows == 1 || matrix.row_stride % kVectorColumns == 0) &&
         reinterpret_cast<uintptr_t>(matrix.data) % sizeof(Bytes16) == 0;
}

template <int kDestinations, int kVectors>
void launch_pieces(const Params& params, GpuContext& gpu) {
  LaunchPlan<kDestinations> plan{};
  plan.live_lengths = params.live_lengths;
  plan.faults = params.faults;
  for (uint32_t& first_block : plan.first_block) first_block = UINT32_MAX;

  uint32_t blocks = 0;
  for (int i = 0; i < params.region_count; ++i) {
    const auto& region = params.regions[i];
    auto& planned = plan.regions[i];
    planned.region = {region.rows, region.columns, region.tokens_per_column, region.source, {}};
    planned.pieces_per_row = ceil_div(region.columns, piece_columns(kVectors));
    planned.is_aligned = is_aligned(region.source, region.rows);
    for (int d = 0; d < kDestinations; ++d) {
      planned.region.destinations[d] = region.destinations[d];
      planned.is_aligned &= is_aligned(region.destinations[d], region.rows);
    }
    plan.first_block[i] = blocks;
    blocks += ceil_div<uint32_t>(region.rows * planned.pieces_per_row, kPiecesPerBlock);
  }
  launch<copy_regions<kDestinations, kVectors>>({.grid = blocks, .block = kThreads}, gpu, plan);
}

template <int kDestinations>
void launch_group(const Params& params, GpuContext& gpu) {
  int64_t elements = 0;
  for (int i = 0; i < params.region_count; ++i) {
    elements += int64_t{params.regions[i].rows} * params.regions[i].columns;
  }
  if (wants_many_vectors(elements, gpu.device)) {
    launch_pieces<kDestinations, kManyVectors>(params, gpu);
  } else {
    launch_pieces<kDestinations, 1>(params, gpu);
  }
}

}  // namespace

void run_gpu(const Params& params, GpuContext& gpu) {
  constexpr void (*kLaunchers[kMaxDestinations])(const Params&, GpuContext&) = {
      launch_group<1>, launch_group<2>, launch_group<3>, launch_group<4>};
  kLaunchers[params.destination_count - 1](params, gpu);
}

}  // namespace dsa::metadata_copy
