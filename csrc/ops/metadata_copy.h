// The metadata copy ops of ops/schemas.def.
//
// Serving calls them eagerly with up to 32 tensors, so reading the arguments is most of their
// cost. They take views, which ops/arguments.h fills without building a Tensor for each.
#pragma once

#include "ops/arguments.h"

namespace dsa::ops {

// Each reads the arguments of the op of its name, in the schema's order.
void fused_metadata_copy_cuda(Arguments& arguments);
void fused_metadata_copy_multi_cuda(Arguments& arguments);
void copy_metadata(Arguments& arguments);
void copy_metadata_flat(Arguments& arguments);

}  // namespace dsa::ops
