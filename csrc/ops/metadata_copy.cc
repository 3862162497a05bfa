#include "ops/metadata_copy.h"

#include <array>
#include <bit>
#include <span>

#include "kernels/metadata_copy/metadata_copy.h"
#include "ops/context.h"

namespace dsa::ops {
namespace {

using metadata_copy::Matrix;

// In the order of dsa_kernels.Metadata. From kSeqlensExpanded on they are optional.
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
static_assert(kFields <= metadata_copy::kMaxRegions);

constexpr const char* kFieldNames[kFields] = {
    "cache_seqlens",     "cu_seqlens_k",        "page_table",
    "dsa_cache_seqlens", "dsa_cu_seqlens_k",    "seqlens_expanded",
    "real_page_table",   "flashmla_num_splits", "flashmla_metadata"};
constexpr Field kUpstreamOrder[kFields] = {kCacheSeqlens,    kCuSeqlensK,        kPageTable,
                                           kDsaCacheSeqlens, kSeqlensExpanded,   kDsaCuSeqlensK,
                                           kRealPageTable,   kFlashmlaNumSplits, kFlashmlaMetadata};

using Metadata = std::array<View, kFields>;

enum class Form { kSingle, kMulti, kList };

struct CopyCall {
  Form form;
  Metadata source = {};  // The fields that are present here are copied.
  std::span<const Metadata> destinations = {};
  int64_t requests = 0;
  int64_t expanded = 0;  // Entries of the fields that have one for each query token.
  int64_t table_rows = 0;
  int64_t table_columns = 0;
  View live_lengths = {};
  int64_t page_size = 1;
};

constexpr int kSource = -1;

// One tensor of a call. It prints as the name that the caller knows it by.
struct Place {
  const CopyCall& call;
  Field field;
  int destination = kSource;

  const View& operator*() const {
    return (destination == kSource ? call.source : call.destinations[destination])[field];
  }
  const View* operator->() const { return &**this; }
};

std::ostream& operator<<(std::ostream& text, const Place& place) {
  const bool is_source = place.destination == kSource;
  const char* name = kFieldNames[place.field];
  if (place.call.form == Form::kList) {
    if (is_source) return text << "source." << name;
    return text << "destinations[" << place.destination << "]." << name;
  }
  if (place.field == kPageTable) name = is_source ? "page_indices" : "page_table_1";
  text << name << (is_source ? "_src" : "_dst");
  return is_source || place.call.form == Form::kSingle ? text : text << place.destination;
}

// The part of a field that is copied: columns [first, first + columns) of its first rows.
struct Extent {
  int64_t rows;
  int64_t columns;
  int64_t first = 0;

  bool is_empty() const { return rows == 0 || columns == 0; }
};

int64_t element_count(const View& view) {
  int64_t count = 1;
  for (int i = 0; i < view.dimensions; ++i) count *= view.sizes[i];
  return count;
}

bool is_contiguous(const View& view) {
  int64_t expected = 1;
  for (int i = view.dimensions - 1; i >= 0; expected *= view.sizes[i--]) {
    if (view.sizes[i] != 1 && view.strides[i] != expected) return false;
  }
  return true;
}

bool is_table(Field field) { return field == kPageTable || field == kRealPageTable; }

void require_int32_beside_source(const auto& name, const View& view, const CopyCall& call) {
  if (view.dtype != ScalarType::Int) {
    refuse(name, " must have dtype int32, but has ", dtype_name(view.dtype));
  }
  if (const Place first{call, kCacheSeqlens}; view.device != first->device) {
    refuse(name, " must be on the device of ", first, " (", device_name(first->device),
           "), but is on ", device_name(view.device));
  }
}

void require_kind(const Place& place) {
  if (!place->is_present) {
    refuse(place, " must be given when ", Place{place.call, place.field}, " is");
  }
  require_int32_beside_source(place, *place, place.call);
  const int dimensions = is_table(place.field) ? 2 : 1;
  if (place.field != kFlashmlaMetadata && place->dimensions != dimensions) {
    refuse(place, " must be ", dimensions, "-D, but has shape ", place->shape());
  }
}

// FlashMLA's metadata is copied flat. A source with gaps between its rows goes row by row, as does
// one whose destinations have them.
Extent flat_extent(const CopyCall& call) {
  const View& source = call.source[kFlashmlaMetadata];
  bool is_dense = is_contiguous(source);
  for (const Metadata& each : call.destinations) is_dense &= is_contiguous(each[kFlashmlaMetadata]);
  if (!is_dense && source.dimensions == 2) return {source.sizes[0], source.sizes[1]};
  return {1, element_count(source)};
}

Extent extent_of(Field field, const CopyCall& call) {
  switch (field) {
    case kCacheSeqlens:
      return {1, call.requests};
    case kCuSeqlensK:
      return {1, call.requests, 1};
    case kPageTable:
      return {call.table_rows, call.table_columns};
    case kDsaCuSeqlensK:
      return {1, call.expanded, 1};
    case kRealPageTable:
      return {call.table_rows, call.source[field].sizes[1]};
    case kFlashmlaNumSplits:
      return {1, call.expanded + 1};
    case kFlashmlaMetadata:
      return flat_extent(call);
    default:
      return {1, call.expanded};
  }
}

void require_within_limits(const Place& source, const Extent& extent) {
  using namespace metadata_copy;
  if (extent.rows <= kMaxRows && extent.columns <= kMaxColumns &&
      extent.rows * extent.columns <= kMaxElements) {
    return;
  }
  refuse("the copy of ", source, " must have at most ", kMaxRows, " rows, ", kMaxColumns,
         " columns and ", kMaxElements, " elements, but is ", extent.rows, " by ", extent.columns);
}

Matrix table_matrix(const Place& place, const Extent& extent) {
  if (place->sizes[0] < extent.rows || place->sizes[1] < extent.columns) {
    refuse(place, " must hold ", extent.rows, " rows of ", extent.columns,
           " columns, but has shape ", place->shape());
  }
  return {static_cast<int32_t*>(place->data), place->strides[0], place->strides[1]};
}

// A vector, or any tensor read in flat order.
Matrix flat_matrix(const Place& place, const Extent& extent) {
  const View& view = *place;
  if (const int64_t needed = extent.first + extent.rows * extent.columns;
      element_count(view) < needed) {
    refuse(place, " must hold ", needed, " elements, but has shape ", view.shape());
  }
  auto* data = static_cast<int32_t*>(view.data);
  if (view.dimensions == 1) {
    const int64_t stride = view.strides[0];
    return {data + extent.first * stride, extent.columns * stride, stride};
  }
  if (is_contiguous(view)) return {data, extent.columns, 1};
  if (view.dimensions == 2 && view.sizes[1] == extent.columns) return table_matrix(place, extent);
  refuse(place, " must be contiguous, 1-D, or 2-D and as wide as its source, but has shape ",
         view.shape(), " and strides ", view.steps());
}

Matrix matrix_of(const Place& place, const Extent& extent) {
  Matrix matrix = is_table(place.field) ? table_matrix(place, extent) : flat_matrix(place, extent);
  if (extent.columns == 1) matrix.column_stride = 1;
  const bool repeats = matrix.column_stride == 0 || (matrix.row_stride == 0 && extent.rows > 1);
  if (repeats && place.destination != kSource) {
    refuse(place, " must not repeat elements, as it is written, but has strides ", place->steps());
  }
  return matrix;
}

metadata_copy::LiveLengths read_live_lengths(const CopyCall& call) {
  if (call.page_size < 1 || call.page_size > metadata_copy::kMaxColumns) {
    refuse("page_size must be from 1 to ", metadata_copy::kMaxColumns, ", but is ", call.page_size);
  }
  const View& lengths = call.live_lengths;
  if (!lengths) return {};
  require_int32_beside_source("live_lengths", lengths, call);
  if (lengths.dimensions != 1 || lengths.sizes[0] != call.table_rows) {
    refuse("live_lengths must have one entry for each of the ", call.table_rows, " rows of ",
           Place{call, kPageTable}, ", but has shape ", lengths.shape());
  }
  return {static_cast<const int32_t*>(lengths.data), lengths.strides[0]};
}

// Checks and describes the copy to the group of destinations that starts at `first`.
void read_group(const CopyCall& call, int first, metadata_copy::Params& params) {
  params.destination_count =
      min<int>(call.destinations.size() - first, metadata_copy::kMaxDestinations);
  params.live_lengths = read_live_lengths(call);
  params.region_count = 0;
  for (const Field field : kUpstreamOrder) {
    const Place source{call, field};
    if (!source->is_present) continue;
    for (int d = 0; d < params.destination_count; ++d) require_kind({call, field, first + d});
    const Extent extent = extent_of(field, call);
    if (extent.is_empty()) continue;
    require_within_limits(source, extent);

    auto& region = params.regions[params.region_count++];
    region.rows = static_cast<int32_t>(extent.rows);
    region.columns = static_cast<int32_t>(extent.columns);
    const int64_t tokens_per_column = field == kRealPageTable ? call.page_size : 1;
    region.tokens_per_column = call.live_lengths && is_table(field) ? tokens_per_column : 0;
    region.source = matrix_of(source, extent);
    for (int d = 0; d < params.destination_count; ++d) {
      region.destinations[d] = matrix_of({call, field, first + d}, extent);
    }
  }
}

void require_sources(const CopyCall& call) {
  for (const Field field : kUpstreamOrder) {
    const Place source{call, field};
    if (source->is_present) {
      require_kind(source);
    } else if (field < kSeqlensExpanded) {
      refuse(source, " must be a tensor, but is None");
    }
  }
}

void run(const CopyCall& call) {
  const int count = static_cast<int>(call.destinations.size());
  metadata_copy::Params params;
  // No group is written until the later ones have passed their checks too.
  for (int first = metadata_copy::kMaxDestinations; first < count;
       first += metadata_copy::kMaxDestinations) {
    read_group(call, first, params);
  }
  for (int first = 0; first < count; first += metadata_copy::kMaxDestinations) {
    read_group(call, first, params);
    if (params.region_count > 0) run_on_device(call.source[kCacheSeqlens].device, params);
  }
}

View read_field(Arguments& arguments, Field field, Access access) {
  return field < kSeqlensExpanded ? arguments.tensor(access) : arguments.optional_tensor(access);
}

void read_upstream(Arguments& arguments, Form form, Access access, Metadata& metadata) {
  for (const Field field : kUpstreamOrder) {
    if (field == kSeqlensExpanded && form == Form::kMulti) continue;
    metadata[field] = read_field(arguments, field, access);
  }
}

int64_t size_argument(const char* name, int64_t value) {
  if (value >= 0 && value <= metadata_copy::kMaxColumns) return value;
  refuse(name, " must be from 0 to ", metadata_copy::kMaxColumns, ", but is ", value);
}

// In upstream's forms the first FlashMLA source decides for both.
void pair_flashmla_fields(CopyCall& call) {
  if (!call.source[kFlashmlaNumSplits]) {
    call.source[kFlashmlaMetadata] = {};
  } else if (!call.source[kFlashmlaMetadata]) {
    refuse("flashmla_metadata_src must be given when flashmla_num_splits_src is");
  }
}

void run_decode(CopyCall& call, int64_t bs, int64_t max_len) {
  call.source[kSeqlensExpanded] = {};
  pair_flashmla_fields(call);
  require_sources(call);
  call.requests = call.expanded = call.table_rows = size_argument("bs", bs);
  call.table_columns = size_argument("max_len", max_len);
  run(call);
}

// The destinations' tensors, field after field.
struct ByField {
  std::vector<View> views;
  size_t starts[kFields + 1] = {};

  ByField() { views.reserve(kFields * metadata_copy::kMaxDestinations); }
};

CopyCall read_list_source(Arguments& arguments) {
  CopyCall call{.form = Form::kList};
  for (int field = 0; field < kFields; ++field) {
    call.source[field] = read_field(arguments, Field(field), Access::kRead);
  }
  return call;
}

void run_list(CopyCall& call, const ByField& given) {
  std::vector<Metadata> destinations(given.starts[1]);
  for (int field = 0; field < kFields; ++field) {
    if (!call.source[field]) continue;
    if (given.starts[field + 1] - given.starts[field] != destinations.size()) {
      refuse(kFieldNames[field], " must be given in each of the ", destinations.size(),
             " destinations when the source has it");
    }
    for (size_t d = 0; d < destinations.size(); ++d)
      destinations[d][field] = given.views[given.starts[field] + d];
  }
  call.destinations = destinations;
  require_sources(call);
  call.requests = call.source[kCacheSeqlens].sizes[0];
  call.expanded = call.source[kDsaCacheSeqlens].sizes[0];
  call.table_rows = call.source[kPageTable].sizes[0];
  call.table_columns = call.source[kPageTable].sizes[1];
  run(call);
}

}  // namespace

void fused_metadata_copy_cuda(Arguments& arguments) {
  Metadata destination;
  CopyCall call{.form = Form::kSingle, .destinations = {&destination, 1}};
  read_upstream(arguments, call.form, Access::kRead, call.source);
  read_upstream(arguments, call.form, Access::kWrite, destination);
  const int64_t forward_mode = arguments.integer();
  const int64_t bs = arguments.integer();
  const int64_t max_len = arguments.integer();
  const int64_t max_seqlen_k = arguments.integer();
  const int64_t seqlens_expanded_size = arguments.integer();

  if (forward_mode == 0) return run_decode(call, bs, max_len);
  if (forward_mode != 1 && forward_mode != 2) {
    refuse("forward_mode must be 0 (decode), 1 (verify) or 2 (draft extend), but is ",
           forward_mode);
  }
  if (!call.source[kSeqlensExpanded]) {
    refuse("seqlens_expanded_src must be given when forward_mode is ", forward_mode);
  }
  pair_flashmla_fields(call);
  require_sources(call);
  call.requests = size_argument("bs", bs);
  call.expanded = size_argument("seqlens_expanded_size", seqlens_expanded_size);
  call.table_rows = call.source[kPageTable].sizes[0];
  call.table_columns = size_argument("max_seqlen_k", max_seqlen_k);
  run(call);
}

void fused_metadata_copy_multi_cuda(Arguments& arguments) {
  Metadata destinations[3];
  CopyCall call{.form = Form::kMulti, .destinations = destinations};
  read_upstream(arguments, call.form, Access::kRead, call.source);
  for (Metadata& each : destinations) read_upstream(arguments, call.form, Access::kWrite, each);
  const int64_t bs = arguments.integer();
  const int64_t max_len = arguments.integer();
  run_decode(call, bs, max_len);
}

void copy_metadata(Arguments& arguments) {
  CopyCall call = read_list_source(arguments);
  ByField destinations;
  for (int field = 0; field < kFields; ++field) {
    arguments.append_tensors(Access::kWrite, destinations.views);
    destinations.starts[field + 1] = destinations.views.size();
  }
  call.live_lengths = arguments.optional_tensor(Access::kRead);
  call.page_size = arguments.integer();
  run_list(call, destinations);
}

void copy_metadata_flat(Arguments& arguments) {
  CopyCall call = read_list_source(arguments);
  ByField destinations;
  arguments.append_tensors(Access::kWrite, destinations.views);
  const int64_t fields = arguments.integer();
  call.live_lengths = arguments.optional_tensor(Access::kRead);
  call.page_size = arguments.integer();

  constexpr int kRequired = (1 << kSeqlensExpanded) - 1;
  if (fields >> kFields != 0 || (fields & kRequired) != kRequired) {
    refuse("fields must have the lowest ", int{kSeqlensExpanded}, " of its ", int{kFields},
           " bits set, but is ", fields);
  }
  const size_t tensors = destinations.views.size(), field_count = std::popcount<uint64_t>(fields);
  if (tensors % field_count != 0) {
    refuse("destinations must have equally many tensors for each of its ", field_count,
           " fields, but has ", tensors);
  }
  for (int field = 0; field < kFields; ++field) {
    destinations.starts[field + 1] =
        destinations.starts[field] + (fields >> field & 1) * (tensors / field_count);
  }
  run_list(call, destinations);
}

}  // namespace dsa::ops
