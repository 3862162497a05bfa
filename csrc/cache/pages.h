// A cache: pages of one layout, at equal distances.
#pragma once

#include "platform/scalar.h"

namespace dsa::cache {

// `Page` is const for a kernel that only reads.
template <class Page>
struct Pages {
  Page* first = nullptr;
  int64_t stride = 0;  // In bytes.
  int32_t count = 0;

  DSA_HOST_DEVICE bool has(int32_t page) const { return uint32_t(page) < uint32_t(count); }

  DSA_HOST_DEVICE Page& operator[](int32_t page) const {
    using Byte = std::conditional_t<std::is_const_v<Page>, const char, char>;
    return *reinterpret_cast<Page*>(reinterpret_cast<Byte*>(first) + page * stride);
  }
};

}  // namespace dsa::cache
