// Where a key lies in a page of the indexer's cache, for any size of page and either order.
#pragma once

#include "platform/fp8.h"

namespace dsa::cache {

// A page holds all its keys, and then an fp32 scale for each. A key is eight pieces of 16 bytes.
// Plain, they follow each other. Tiled, as on ROCm, 16 keys put their first pieces together, then
// their second, and so on.
//
// A key's value is its elements times its scale. Its slot is `page << key_bits | key`.
struct IndexerLayout {
  static constexpr int kHeadSize = 128;
  static constexpr int kPieceBytes = 16;
  static constexpr int kTileKeys = 16;
  static constexpr int kBytesPerKey = kHeadSize + sizeof(float);
  static constexpr int kLeastKeys = kTileKeys, kMostKeys = 256;

  int32_t key_bits = 6;
  bool is_tiled = false;

  bool operator==(const IndexerLayout&) const = default;

  DSA_HOST_DEVICE constexpr int keys() const { return 1 << key_bits; }
  DSA_HOST_DEVICE constexpr int bytes() const { return kBytesPerKey << key_bits; }

  // Of the key's first piece. All are in bytes.
  DSA_HOST_DEVICE constexpr int key_offset(uint32_t key) const {
    return is_tiled ? key / kTileKeys * kTileKeys * kHeadSize + key % kTileKeys * kPieceBytes
                    : key * kHeadSize;
  }
  DSA_HOST_DEVICE constexpr int piece_stride() const {
    return is_tiled ? kTileKeys * kPieceBytes : kPieceBytes;
  }
  DSA_HOST_DEVICE constexpr int scale_offset(uint32_t key) const {
    return (kHeadSize << key_bits) + key * sizeof(float);
  }
};

}  // namespace dsa::cache
