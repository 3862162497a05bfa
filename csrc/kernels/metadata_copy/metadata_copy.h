// Copies a few rectangles of int32, each from one source to a group of destinations.
#pragma once

#include "platform/context.h"
#include "platform/faults.h"

namespace dsa::metadata_copy {

inline constexpr int kMaxRegions = 9;
inline constexpr int kMaxDestinations = 4;  // In one group, for which the source is read once.

// Within these, the grid for kMaxRegions regions has fewer than the 2^32 threads that HIP allows.
inline constexpr int64_t kMaxRows = int64_t{1} << 21;
inline constexpr int64_t kMaxColumns = int64_t{1} << 30;
inline constexpr int64_t kMaxElements = int64_t{1} << 32;

struct Matrix {
  int32_t* data;  // The region's first element.
  int64_t row_stride;
  int64_t column_stride;

  bool operator==(const Matrix&) const = default;
};

// Never empty. A vector is one row.
template <int kDestinations>
struct Region {
  int32_t rows;
  int32_t columns;
  int32_t tokens_per_column;  // Above 0 where each row stops at its live length.
  Matrix source;
  Matrix destinations[kDestinations];
};

struct LiveLengths {
  const int32_t* data;  // In tokens, one for each row. Any value is safe.
  int64_t stride;
};

struct Params {
  int region_count;
  int destination_count;
  LiveLengths live_lengths;
  Region<kMaxDestinations> regions[kMaxRegions];
  FaultSink faults;
};

// A live length past the row is cut. It is also a fault, which the caller notes if `notes`.
template <int kDestinations>
DSA_HOST_DEVICE int32_t columns_to_copy(const Region<kDestinations>& region,
                                        const LiveLengths& lengths, int32_t row,
                                        const FaultSink& faults, bool notes) {
  if (region.tokens_per_column == 0) return region.columns;
  const uint32_t tokens = max(lengths.data[row * lengths.stride], 0);
  const uint32_t columns = ceil_div<uint32_t>(tokens, region.tokens_per_column);
  if (columns <= static_cast<uint32_t>(region.columns)) return columns;
  if (notes)
    faults.note(Fault::kLiveLength, row, tokens, region.columns * region.tokens_per_column);
  return region.columns;
}

void run_cpu(const Params& params, const CpuContext& cpu);
void run_gpu(const Params& params, GpuContext& gpu);

}  // namespace dsa::metadata_copy
