// Which elements of a matrix each lane holds. These are the layouts of NVIDIA's m16n8k16.
#pragma once

#include "platform/scalar.h"

namespace dsa {

// The left matrix is rows by depth, the right one depth by columns, and the sum rows by columns.
inline constexpr int kMatrixRows = 16;
inline constexpr int kMatrixDepth = 16;
inline constexpr int kMatrixColumns = 8;

struct MatrixPlace {
  int row, column;
};

// Element i is in word i / 2, and an even one in the low half.
template <class Element>
struct LeftFragment {
  static constexpr int kElements = 8;
  uint32_t words[kElements / 2];

  static DSA_HOST_DEVICE constexpr MatrixPlace place(int lane, int i) {
    return {lane / 4 + i / 2 % 2 * 8, lane % 4 * 2 + i % 2 + i / 4 * 8};
  }
};

template <class Element>
struct RightFragment {
  static constexpr int kElements = 4;
  uint32_t words[kElements / 2];

  static DSA_HOST_DEVICE constexpr MatrixPlace place(int lane, int i) {
    return {lane % 4 * 2 + i % 2 + i / 2 * 8, lane / 4};
  }
};

struct SumFragment {
  static constexpr int kElements = 4;
  float values[kElements];

  static DSA_HOST_DEVICE constexpr MatrixPlace place(int lane, int i) {
    return {lane / 4 + i / 2 * 8, lane % 4 * 2 + i % 2};
  }
};

}  // namespace dsa
