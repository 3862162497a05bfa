// The part of DLPack's C ABI, major version 1, that we read. torch's copy of the standard header
// refuses to be included in a stable-ABI build.
#pragma once

#include <cstdint>

namespace dsa::ops::dlpack {

inline constexpr uint32_t kMajorVersion = 1;
inline constexpr char kCapsuleName[] = "dlpack_exchange_api";

enum class DeviceType : int32_t { kCpu = 1, kCuda = 2, kRocm = 10 };
enum class TypeCode : uint8_t { kSignedInteger = 0 };

struct Description {  // DLTensor
  void* data;
  DeviceType device_type;
  int32_t device_index;
  int32_t dimensions;
  TypeCode type_code;
  uint8_t type_bits;
  uint16_t type_lanes;
  int64_t* sizes;
  int64_t* strides;
  uint64_t byte_offset;
};

// Borrows from a Python tensor. Returns 0, or sets a Python error.
using Describe = int (*)(void* tensor, Description* out);

struct ExchangeTable {  // The front of DLPackExchangeAPI.
  uint32_t major_version;
  uint32_t minor_version;
  void* older_table;
  void* owning_functions[3];
  Describe describe;  // The standard lets it be null.
};

}  // namespace dsa::ops::dlpack
