#include "ops/overlap.h"

#include <algorithm>

namespace dsa::ops {
namespace {

// Whether any run of `runs` has a byte in [begin, end).
bool meets(const Footprint& runs, intptr_t begin, intptr_t end) {
  if (begin >= runs.end()) return false;
  const int64_t past_first = begin - (runs.begin + runs.run_bytes);
  const int64_t first_that_ends_later = past_first < 0 ? 0 : past_first / runs.step_bytes + 1;
  return runs.begin + first_that_ends_later * runs.step_bytes < end;
}

// With equal steps, any two runs lie as some run does to the other tensor's first. So this is then
// exact, as it is for a tensor of one run.
bool overlap(const Footprint& a, const Footprint& b) {
  return meets(a, b.begin, b.begin + b.run_bytes) || meets(b, a.begin, a.begin + a.run_bytes);
}

}  // namespace

Footprint::Footprint(const Argument& of, const void* data, Sizes sizes, Sizes strides)
    : argument(&of), begin(reinterpret_cast<intptr_t>(data)) {
  if (!data || std::ranges::count(sizes, 0) > 0) return;
  // How far the dimensions reach that continue a span of `elements`, in any order.
  const auto extended = [&](int64_t elements) {
    for (int64_t before = 0; elements != before;) {
      before = elements;
      for (size_t i = 0; i < sizes.size(); ++i) elements *= strides[i] == elements ? sizes[i] : 1;
    }
    return elements;
  };
  const int64_t run = extended(1);
  int64_t step = 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == 1 || strides[i] < run) continue;
    if (const int64_t count = extended(strides[i]) / strides[i]; count > runs) {
      runs = count, step = strides[i];
    }
  }
  const int64_t element_bytes = of.element_bytes();
  run_bytes = run * element_bytes;
  step_bytes = step * element_bytes;
}

void require_apart(std::span<Footprint> footprints) {
  std::ranges::sort(footprints, {}, &Footprint::begin);
  for (auto a = footprints.begin(); a != footprints.end(); ++a) {
    for (auto b = a + 1; b != footprints.end() && b->begin < a->end(); ++b) {
      const auto [written, other] = b->argument->is_written() ? std::pair(b, a) : std::pair(a, b);
      if (!written->argument->is_written() || b->run_bytes == 0 || !overlap(*a, *b)) continue;
      refuse(written->argument->name(), " must not share memory with ", other->argument->name(),
             ", as it is written");
    }
  }
}

}  // namespace dsa::ops
