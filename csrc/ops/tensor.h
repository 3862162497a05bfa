// Argument checks. Each error names the argument, what was expected and what was given.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <string>

#include "platform/refusal.h"
#include "platform/scalar.h"

namespace dsa::ops {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using OptionalTensor = std::optional<Tensor>;

enum class Access { kRead, kWrite };

inline std::string listed(torch::headeronly::IntHeaderOnlyArrayRef values) {
  std::string text;
  for (const int64_t value : values) text += (text.empty() ? "" : ", ") + std::to_string(value);
  return "[" + text + "]";
}

inline std::string device_name(int index) {
  return index < 0 ? "cpu" : "cuda:" + std::to_string(index);
}

inline std::string dtype_name(ScalarType type) {
  switch (type) {
    case ScalarType::Byte:
      return "uint8";
    case ScalarType::Float8_e4m3fn:
      return "float8_e4m3fn";
    case ScalarType::Short:
      return "int16";
    case ScalarType::Int:
      return "int32";
    case ScalarType::Long:
      return "int64";
    case ScalarType::Half:
      return "float16";
    case ScalarType::BFloat16:
      return "bfloat16";
    case ScalarType::Float:
      return "float32";
    case ScalarType::Double:
      return "float64";
    default:
      return torch::headeronly::toString(type);
  }
}

// A tensor argument under the name that its caller knows. It may be an absent optional.
class Argument {
 public:
  Argument() = default;
  // torch passes a None for a required tensor as an undefined one.
  Argument(const char* name, const Tensor& tensor) : name_(name), tensor_(&tensor) {
    if (!tensor.defined()) refuse(name, " must be a tensor, but is None");
  }
  Argument(const char* name, const OptionalTensor& tensor)
      : name_(name), tensor_(tensor ? &*tensor : nullptr) {}

  explicit operator bool() const { return tensor_ != nullptr; }
  const Tensor& operator*() const { return *tensor_; }
  const Tensor* operator->() const { return tensor_; }
  const char* name() const { return name_; }

  void require_device_of(const Argument& other) const {
    if (tensor_->get_device_index() == other->get_device_index() &&
        tensor_->is_cuda() == other->is_cuda()) {
      return;
    }
    refuse(name_, " must be on the device of ", other.name_, " (", other.device(), "), but is on ",
           device());
  }

  void require_int32() const {
    if (tensor_->scalar_type() == ScalarType::Int) return;
    refuse(name_, " must have dtype int32, but has ", dtype());
  }

  void require_dtype_of(const Argument& other) const {
    if (tensor_->scalar_type() == other->scalar_type()) return;
    refuse(name_, " must have the dtype of ", other.name_, ", ", other.dtype(), ", but has ",
           dtype());
  }

  FloatType float_type() const {
    const ScalarType type = tensor_->scalar_type();
    if (type == ScalarType::Float) return FloatType::kFloat32;
    if (type == ScalarType::Half) return FloatType::kFloat16;
    if (type == ScalarType::BFloat16) return FloatType::kBFloat16;
    refuse(name_, " must have dtype float32, float16 or bfloat16, but has ", dtype());
  }

  void require_dimensions(int64_t dimensions) const {
    if (tensor_->dim() == dimensions) return;
    refuse(name_, " must be ", dimensions, "-D, but has shape ", shape());
  }

  void require_unit_inner_stride() const {
    if (tensor_->stride(-1) == 1 || tensor_->size(-1) <= 1 || tensor_->numel() == 0) return;
    refuse(name_, " must have stride 1 in its last dimension, but has strides ", strides());
  }

  void require_contiguous() const {
    if (tensor_->is_contiguous()) return;
    refuse(name_, " must be contiguous, but has shape ", shape(), " and strides ", strides());
  }

  // As torch's in-place ops do, this refuses expanded tensors and trusts other strides.
  void require_distinct_elements() const {
    const auto sizes = tensor_->sizes();
    const auto steps = tensor_->strides();
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (steps[i] != 0 || sizes[i] <= 1 || tensor_->numel() == 0) continue;
      refuse(name_, " must not repeat elements, as it is written, but has strides ", strides());
    }
  }

  std::string shape() const { return listed(tensor_->sizes()); }
  std::string strides() const { return listed(tensor_->strides()); }

  std::string dtype() const { return dtype_name(tensor_->scalar_type()); }

  std::string device() const {
    return device_name(tensor_->is_cuda() ? tensor_->get_device_index() : -1);
  }

 private:
  const char* name_ = "";
  const Tensor* tensor_ = nullptr;
};

}  // namespace dsa::ops
