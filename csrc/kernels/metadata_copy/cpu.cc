// The metadata copy on the CPU.
#include <cstring>

#include "kernels/metadata_copy/metadata_copy.h"

namespace dsa::metadata_copy {
namespace {

// A piece stays in the first-level cache while it goes to each destination.
constexpr int32_t kPieceColumns = 4096;
// Below this a thread's wake-up costs more than its share of the copy.
constexpr int32_t kElementsPerTask = 65536;

void copy_piece(const Matrix& source, const Matrix& destination, int32_t row, int32_t first,
                int32_t columns) {
  const int32_t* from = source.data + row * source.row_stride + first * source.column_stride;
  int32_t* to = destination.data + row * destination.row_stride + first * destination.column_stride;
  if (source.column_stride == 1 && destination.column_stride == 1) {
    std::memmove(to, from, columns * sizeof(int32_t));  // A tensor may be its own destination.
    return;
  }
  for (int32_t i = 0; i < columns; ++i) {
    to[i * destination.column_stride] = from[i * source.column_stride];
  }
}

}  // namespace

void run_cpu(const Params& params, const CpuContext& cpu) {
  for (int i = 0; i < params.region_count; ++i) {
    const auto& region = params.regions[i];
    const int64_t pieces_per_row = ceil_div(region.columns, kPieceColumns);
    const auto copy_pieces = [&](int64_t begin, int64_t end) {
      for (int64_t piece = begin; piece < end; ++piece) {
        const auto row = static_cast<int32_t>(piece / pieces_per_row);
        const auto first = static_cast<int32_t>(piece % pieces_per_row * kPieceColumns);
        const int32_t columns = min(
            columns_to_copy(region, params.live_lengths, row, params.faults, first == 0) - first,
            kPieceColumns);
        for (int d = 0; columns > 0 && d < params.destination_count; ++d) {
          copy_piece(region.source, region.destinations[d], row, first, columns);
        }
      }
    };
    const int64_t pieces = region.rows * pieces_per_row;
    const int64_t grain = kElementsPerTask / min(region.columns, kPieceColumns);
    if (pieces <= grain) {
      copy_pieces(0, pieces);
    } else {
      cpu.parallel_for(pieces, grain, copy_pieces);
    }
  }
}

}  // namespace dsa::metadata_copy
