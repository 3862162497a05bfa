// Refuses a call in which a tensor that is written shares memory with another.
//
// Like torch's own test it refuses only what certainly overlaps, so slices of one tensor that
// interleave pass. It sees more than torch's, which gives up on any tensor with gaps.
#pragma once

#include <span>

#include "ops/argument.h"

namespace dsa::ops {

// Runs of bytes that a tensor certainly holds: all of it if it has at most one kind of gap.
struct Footprint {
  const Argument* argument = nullptr;
  intptr_t begin = 0;
  int64_t run_bytes = 0;  // 0 if it is empty.
  int64_t runs = 1;
  int64_t step_bytes = 0;  // From one run's start to the next's.

  Footprint() = default;
  explicit Footprint(const Argument& whole)
      : Footprint(whole, whole.data(), whole.sizes(), whole.strides()) {}
  Footprint(const Argument& argument, const void* data, Sizes sizes, Sizes strides);

  intptr_t end() const { return begin + (runs - 1) * step_bytes + run_bytes; }
};

// It reorders them.
void require_apart(std::span<Footprint> footprints);

// Any of them may be absent.
template <std::same_as<Argument>... Arguments>
void require_apart(const Arguments&... arguments) {
  Footprint footprints[] = {Footprint(arguments)...};
  require_apart(footprints);
}

}  // namespace dsa::ops
