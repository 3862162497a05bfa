// Division of numbers below 2^31 by one multiplication and a shift.
#pragma once

#include "platform/scalar.h"

namespace dsa {

struct Divisor {
  uint32_t value;
  uint32_t multiplier;
  uint32_t shift;

  static Divisor of(uint32_t value) {
    uint32_t shift = 31;
    while ((uint64_t{1} << (shift - 31)) < value) ++shift;
    return {value, static_cast<uint32_t>(ceil_div<uint64_t>(uint64_t{1} << shift, value)), shift};
  }

  DSA_HOST_DEVICE uint32_t divide(uint32_t dividend) const {
    return static_cast<uint32_t>(uint64_t{dividend} * multiplier >> shift);
  }
};

}  // namespace dsa
