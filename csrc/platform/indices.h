// A vector of int32 or int64 with any stride, which a kernel reads as it is.
#pragma once

#include "platform/scalar.h"

namespace dsa {

struct Indices {
  const char* data = nullptr;
  int64_t stride_bytes = 0;
  bool is_int64 = false;

  DSA_HOST_DEVICE const char* at(int64_t token) const { return data + token * stride_bytes; }
  DSA_HOST_DEVICE int64_t operator[](int64_t token) const { return read(at(token)); }

  DSA_HOST_DEVICE int64_t read(const char* element) const {
    if (is_int64) return *reinterpret_cast<const int64_t*>(element);
    return *reinterpret_cast<const int32_t*>(element);
  }
};

DSA_HOST_DEVICE bool is_within(int64_t index, int64_t count) {
  return static_cast<uint64_t>(index) < static_cast<uint64_t>(count);
}

}  // namespace dsa
