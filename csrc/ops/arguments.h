// An op's arguments, read in order as plain views. For ops whose time goes into their arguments.
#pragma once

#include <vector>

#include "ops/tensor.h"

namespace dsa::ops {

// Borrows from a tensor that outlives the call. A default view is an absent optional.
struct View {
  bool is_present = false;
  ScalarType dtype = ScalarType::Undefined;
  int32_t device = 0;  // A GPU's index, or kCpuDevice.
  int32_t dimensions = 0;
  const int64_t* sizes = nullptr;
  const int64_t* strides = nullptr;
  void* data = nullptr;

  explicit operator bool() const { return is_present; }
  std::string shape() const { return listed({sizes, static_cast<size_t>(dimensions)}); }
  std::string steps() const { return listed({strides, static_cast<size_t>(dimensions)}); }
};

// The dispatcher's stack. An op owns what is on it, so it must read every argument before it
// refuses one.
class Arguments {
 public:
  Arguments(const StableIValue* stack, size_t count) : next_(stack) { owned_.reserve(count); }
  Arguments(const Arguments&) = delete;
  ~Arguments();

  View tensor(Access access);
  View optional_tensor(Access access);
  void append_tensors(Access access, std::vector<View>& views);
  int64_t integer();

 private:
  View adopt(AtenTensorHandle tensor, Access access);

  const StableIValue* next_;
  std::vector<AtenTensorHandle> owned_;
};

}  // namespace dsa::ops
