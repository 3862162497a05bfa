#include "ops/metadata_copy.h"

#include <algorithm>
#include <array>
#include <memory>

#include "kernels/metadata_copy/metadata_copy.h"
#include "ops/context.h"
#include "ops/overlap.h"

namespace dsa::ops {
namespace {

using namespace ::dsa::metadata_copy;

// In the order of dsa_kernels.Metadata.
enum Field {
  kCacheSeqlens,
  kCuSeqlensK,
  kPageTable,
  kDsaCacheSeqlens,
  kDsaCuSeqlensK,
  kSeqlensExpanded,
  kRealPageTable,
  kFlashmlaNumSplits,
  kFlashmlaMetadata,
  kFields
};
static_assert(kFields <= kMaxRegions);

using Metadata = std::array<Argument, kFields>;

struct CopyCall {
  Metadata source;  // The fields that are present here are copied.
  std::vector<Metadata> destinations = {};
  Argument live_lengths;
  int64_t page_size;
  int64_t requests = 0;
  int64_t queries = 0;
  int64_t table_rows = 0;
  int64_t table_columns = 0;
};

// The part of a field that is copied: columns [first, first + columns) of its first rows.
struct Extent {
  int64_t rows;
  int64_t columns;
  int64_t first = 0;
};

bool is_table(int field) { return field == kPageTable || field == kRealPageTable; }

void require_kind(const Argument& tensor, int field, const CopyCall& call) {
  tensor.require_dtype(ScalarType::Int);
  tensor.require_device_of(call.source[kCacheSeqlens]);
  if (field != kFlashmlaMetadata) tensor.require_dimensions(is_table(field) ? 2 : 1);
}

void read_destinations(const std::vector<Tensor>& tensors, CopyCall& call) {
  const size_t fields = std::ranges::count_if(call.source, &Argument::operator bool);
  if (tensors.size() % fields != 0) {
    refuse("destinations must have a multiple of ", fields,
           " tensors, as the source has so many, but has ", tensors.size());
  }
  call.destinations.resize(tensors.size() / fields);
  const Tensor* next = tensors.data();
  for (int index = 0; index < std::ssize(call.destinations); ++index) {
    for (int field = 0; field < kFields; ++field) {
      if (!call.source[field]) continue;
      const Name name("destinations", call.source[field].name().field, index);
      Argument* place = &call.destinations[index][field];
      require_kind(*std::construct_at(place, name, *next++, Access::kWrite), field, call);
    }
  }
}

int64_t size_argument(const char* name, std::optional<int64_t> given, int64_t of_source) {
  if (!given) return of_source;
  if (*given >= 0 && *given <= kMaxColumns) return *given;
  refuse(name, " must be from 0 to ", kMaxColumns, ", but is ", *given);
}

// FlashMLA's metadata is copied flat. A source with gaps between its rows goes row by row, as does
// one whose destinations have them.
Extent flat_extent(const CopyCall& call) {
  const Argument& source = call.source[kFlashmlaMetadata];
  bool is_dense = source.is_contiguous();
  for (const Metadata& each : call.destinations)
    is_dense &= each[kFlashmlaMetadata].is_contiguous();
  if (!is_dense && source.dim() == 2) return {source.size(0), source.size(1)};
  return {1, source.numel()};
}

Extent extent_of(int field, const CopyCall& call) {
  switch (field) {
    case kCacheSeqlens:
      return {1, call.requests};
    case kCuSeqlensK:
      return {1, call.requests, 1};
    case kPageTable:
      return {call.table_rows, call.table_columns};
    case kDsaCuSeqlensK:
      return {1, call.queries, 1};
    case kRealPageTable:
      return {call.table_rows, call.source[field].size(1)};
    case kFlashmlaNumSplits:
      return {1, call.queries + 1};
    case kFlashmlaMetadata:
      return flat_extent(call);
    default:
      return {1, call.queries};
  }
}

void require_within_limits(const Argument& source, const Extent& extent) {
  if (extent.rows <= kMaxRows && extent.columns <= kMaxColumns &&
      extent.rows * extent.columns <= kMaxElements) {
    return;
  }
  refuse("the copy of ", source.name(), " must have at most ", kMaxRows, " rows, ", kMaxColumns,
         " columns and ", kMaxElements, " elements, but is ", extent.rows, " by ", extent.columns);
}

Matrix table_matrix(const Argument& table, const Extent& extent) {
  if (table.size(0) < extent.rows || table.size(1) < extent.columns) {
    refuse(table.name(), " must hold ", extent.rows, " rows of ", extent.columns,
           " columns, but has shape ", table.shape());
  }
  return {table.data<int32_t>(), table.stride(0), table.stride(1)};
}

// A vector, or any tensor read in flat order.
Matrix flat_matrix(const Argument& tensor, const Extent& extent) {
  if (const int64_t needed = extent.first + extent.rows * extent.columns; tensor.numel() < needed) {
    refuse(tensor.name(), " must hold ", needed, " elements, but has shape ", tensor.shape());
  }
  auto* data = tensor.data<int32_t>();
  if (tensor.dim() == 1) {
    const int64_t stride = tensor.stride(0);
    return {data + extent.first * stride, extent.columns * stride, stride};
  }
  if (tensor.is_contiguous()) return {data, extent.columns, 1};
  if (tensor.dim() == 2 && tensor.size(1) == extent.columns) return table_matrix(tensor, extent);
  refuse(tensor.name(),
         " must be contiguous, 1-D, or 2-D and as wide as its source, but has shape ",
         tensor.shape(), " and strides ", tensor.steps());
}

Matrix matrix_of(const Argument& tensor, int field, const Extent& extent) {
  Matrix matrix = is_table(field) ? table_matrix(tensor, extent) : flat_matrix(tensor, extent);
  if (extent.columns == 1) matrix.column_stride = 1;
  if (extent.rows == 1) matrix.row_stride = 0;
  const bool repeats = matrix.column_stride == 0 || (matrix.row_stride == 0 && extent.rows > 1);
  if (repeats && tensor.is_written()) {
    refuse(tensor.name(), " must not repeat elements, as it is written, but has strides ",
           tensor.steps());
  }
  return matrix;
}

LiveLengths read_live_lengths(const CopyCall& call) {
  if (call.page_size < 1 || call.page_size > kMaxColumns) {
    refuse("page_size must be from 1 to ", kMaxColumns, ", but is ", call.page_size);
  }
  const Argument& lengths = call.live_lengths;
  if (!lengths) return {};
  lengths.require_dtype(ScalarType::Int);
  lengths.require_device_of(call.source[kCacheSeqlens]);
  if (!lengths.sizes().equals({call.table_rows})) {
    refuse("live_lengths must have one entry for each of the ", call.table_rows, " rows of ",
           call.source[kPageTable].name(), ", but has shape ", lengths.shape());
  }
  return {lengths.data<int32_t>(), lengths.stride(0)};
}

// Adds a field's region to each group of destinations.
void read_field(int field, const CopyCall& call, std::vector<Params>& groups,
                std::vector<Footprint>& footprints) {
  const Argument& source = call.source[field];
  const Extent extent = extent_of(field, call);
  if (extent.rows == 0 || extent.columns == 0) return;
  require_within_limits(source, extent);
  const auto add_footprint = [&](const Argument& tensor, const Matrix& matrix) {
    const int64_t sizes[] = {extent.rows, extent.columns};
    const int64_t strides[] = {matrix.row_stride, matrix.column_stride};
    footprints.emplace_back(tensor, matrix.data, sizes, strides);
  };

  Region<kMaxDestinations> region = {};
  region.rows = static_cast<int32_t>(extent.rows);
  region.columns = static_cast<int32_t>(extent.columns);
  const int64_t tokens_per_column = field == kRealPageTable ? call.page_size : 1;
  region.tokens_per_column = call.live_lengths && is_table(field) ? tokens_per_column : 0;
  region.source = matrix_of(source, field, extent);
  add_footprint(source, region.source);
  const Metadata* destination = call.destinations.data();
  for (Params& group : groups) {
    for (int i = 0; i < group.destination_count; ++i, ++destination) {
      const Matrix matrix = matrix_of((*destination)[field], field, extent);
      region.destinations[i] = matrix;
      // A tensor that is its own source does not change.
      if (matrix != region.source) add_footprint((*destination)[field], matrix);
    }
    group.regions[group.region_count++] = region;
  }
}

// No group is written until all have passed their checks.
void run(const CopyCall& call) {
  const LiveLengths live_lengths = read_live_lengths(call);
  std::vector<Params> groups(ceil_div<size_t>(call.destinations.size(), kMaxDestinations));
  int left = std::ssize(call.destinations);
  for (Params& group : groups) {
    group.destination_count = min(left, kMaxDestinations);
    group.live_lengths = live_lengths;
    left -= kMaxDestinations;
  }
  std::vector<Footprint> footprints;
  footprints.reserve(1 + kFields * (1 + call.destinations.size()));
  footprints.emplace_back(call.live_lengths);
  for (int field = 0; field < kFields; ++field) {
    if (call.source[field]) read_field(field, call, groups, footprints);
  }
  require_apart(footprints);
  on_device_of(call.source[kCacheSeqlens], [&](auto& device) {
    for (const Params& group : groups) {
      if (group.region_count > 0) device.run(group);
    }
  });
}

}  // namespace

void copy_metadata(const Tensor& cache_seqlens, const Tensor& cu_seqlens_k,
                   const Tensor& page_table, const Tensor& dsa_cache_seqlens,
                   const Tensor& dsa_cu_seqlens_k, const OptionalTensor& seqlens_expanded,
                   const OptionalTensor& real_page_table, const OptionalTensor& flashmla_num_splits,
                   const OptionalTensor& flashmla_metadata, const std::vector<Tensor>& destinations,
                   const OptionalTensor& live_lengths, int64_t page_size,
                   std::optional<int64_t> requests, std::optional<int64_t> queries,
                   std::optional<int64_t> table_rows, std::optional<int64_t> table_columns) {
  CopyCall call{.source = {{{{"source", "cache_seqlens"}, cache_seqlens},
                            {{"source", "cu_seqlens_k"}, cu_seqlens_k},
                            {{"source", "page_table"}, page_table},
                            {{"source", "dsa_cache_seqlens"}, dsa_cache_seqlens},
                            {{"source", "dsa_cu_seqlens_k"}, dsa_cu_seqlens_k},
                            {{"source", "seqlens_expanded"}, seqlens_expanded},
                            {{"source", "real_page_table"}, real_page_table},
                            {{"source", "flashmla_num_splits"}, flashmla_num_splits},
                            {{"source", "flashmla_metadata"}, flashmla_metadata}}},
                .live_lengths = {"live_lengths", live_lengths},
                .page_size = page_size};
  const Metadata& source = call.source;
  for (int field = 0; field < kFields; ++field) {
    if (source[field]) require_kind(source[field], field, call);
  }
  read_destinations(destinations, call);
  call.requests = size_argument("requests", requests, source[kCacheSeqlens].size(0));
  call.queries = size_argument("queries", queries, source[kDsaCacheSeqlens].size(0));
  call.table_rows = size_argument("table_rows", table_rows, source[kPageTable].size(0));
  call.table_columns = size_argument("table_columns", table_columns, source[kPageTable].size(1));
  run(call);
}

}  // namespace dsa::ops
