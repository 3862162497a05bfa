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

class Arguments {
 public:
  virtual View tensor(Access access) = 0;
  virtual View optional_tensor(Access access) = 0;
  virtual void append_tensors(Access access, std::vector<View>& views) = 0;
  virtual int64_t integer() = 0;

 protected:
  ~Arguments() = default;
};

// The dispatcher's stack. An op owns what is on it, so it must read every argument before it
// refuses one.
class BoxedArguments final : public Arguments {
 public:
  BoxedArguments(const StableIValue* stack, size_t count) : next_(stack) { owned_.reserve(count); }
  BoxedArguments(const BoxedArguments&) = delete;
  ~BoxedArguments();

  View tensor(Access access) override;
  View optional_tensor(Access access) override;
  void append_tensors(Access access, std::vector<View>& views) override;
  int64_t integer() override;

 private:
  View adopt(AtenTensorHandle tensor, Access access);

  const StableIValue* next_;
  std::vector<AtenTensorHandle> owned_;
};

}  // namespace dsa::ops
