// What the copy engine copies. It is plain C++, so that tests reach it without a GPU.
#pragma once

#include <cstdint>

namespace dsa {

// The copy engine moves lines of 128 bytes, and permutes the 16-byte pieces of each by the line's
// place among eight. So a buffer starts at a multiple of eight lines.
inline constexpr int kLineBytes = 128;
inline constexpr int kSwizzleBytes = 8 * kLineBytes;

// A tensor of lines in four dimensions, and the box that one copy takes from it. Dimension 0 is a
// line's bytes, and dimension 2 counts the items, such as pages.
struct TensorBox {
  const void* data;
  uint64_t sizes[4];
  uint64_t strides[3];  // In bytes, from dimension 1.
  uint32_t box[4];
};

}  // namespace dsa
