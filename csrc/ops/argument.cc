#include "ops/argument.h"

#include <torch/csrc/stable/ops.h>

namespace dsa::ops {
namespace {

std::string device_name(int index) {
  return index == kCpuDevice ? "cpu" : "cuda:" + std::to_string(index);
}

}  // namespace

std::string listed(Sizes values) {
  std::string text;
  for (const int64_t value : values) text += (text.empty() ? "" : ", ") + std::to_string(value);
  return "[" + text + "]";
}

std::string dtype_name(ScalarType type) {
  switch (type) {
    case ScalarType::Byte:
      return "uint8";
    case ScalarType::Char:
      return "int8";
    case ScalarType::Float8_e4m3fn:
      return "float8_e4m3fn";
    case ScalarType::Float8_e4m3fnuz:
      return "float8_e4m3fnuz";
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

std::ostream& operator<<(std::ostream& stream, const Name& name) {
  stream << name.text;
  if (name.index >= 0) stream << '[' << name.index << ']';
  return name.field ? stream << '.' << name.field : stream;
}

Argument::Argument(Name name, const Tensor& tensor, Access access)
    : name_(name), tensor_(&tensor), access_(access) {
  // torch passes a None for a required tensor as an undefined one.
  if (!tensor.defined()) refuse(name, " must be a tensor, but is None");
  dtype_ = tensor.scalar_type();
  device_ = tensor.get_device_index();
  sizes_ = tensor.sizes();
  strides_ = tensor.strides().data();
  data_ = is_written() ? tensor.mutable_data_ptr() : const_cast<void*>(tensor.const_data_ptr());
}

int64_t Argument::numel() const {
  uint64_t count = 1;  // It may wrap on its way to a size of 0.
  for (const int64_t size : sizes_) count *= size;
  return count;
}

bool Argument::is_contiguous() const {
  if (numel() == 0) return true;
  int64_t expected = 1;
  for (int64_t i = dim() - 1; i >= 0; expected *= size(i--)) {
    if (size(i) != 1 && stride(i) != expected) return false;
  }
  return true;
}

void Argument::require_device_of(const Argument& other) const {
  if (device_ == other.device_) return;
  refuse(name_, " must be on the device of ", other.name_, " (", device_name(other.device_),
         "), but is on ", device_name(device_));
}

void Argument::require_dtype(ScalarType type) const {
  if (dtype_ == type) return;
  refuse(name_, " must have dtype ", dtype_name(type), ", but has ", dtype_name(dtype_));
}

void Argument::require_dtype_of(const Argument& other) const {
  if (dtype_ == other.dtype_) return;
  refuse(name_, " must have the dtype of ", other.name_, ", ", dtype_name(other.dtype_),
         ", but has ", dtype_name(dtype_));
}

FloatType Argument::float_type() const {
  if (dtype_ == ScalarType::Float) return FloatType::kFloat32;
  if (dtype_ == ScalarType::Half) return FloatType::kFloat16;
  if (dtype_ == ScalarType::BFloat16) return FloatType::kBFloat16;
  refuse(name_, " must have dtype float32, float16 or bfloat16, but has ", dtype_name(dtype_));
}

bool Argument::is_fnuz() const {
  if (dtype_ == ScalarType::Float8_e4m3fn) return false;
  if (dtype_ == ScalarType::Float8_e4m3fnuz) return true;
  refuse(name_, " must have dtype float8_e4m3fn or float8_e4m3fnuz, but has ", dtype_name(dtype_));
}

Indices Argument::indices() const {
  if (dtype_ != ScalarType::Int && dtype_ != ScalarType::Long) {
    refuse(name_, " must have dtype int32 or int64, but has ", dtype_name(dtype_));
  }
  return {data(), stride_bytes(-1), dtype_ == ScalarType::Long};
}

void Argument::require_dimensions(int64_t dimensions) const {
  if (dim() == dimensions) return;
  refuse(name_, " must be ", dimensions, "-D, but has shape ", shape());
}

void Argument::require_shape(std::initializer_list<int64_t> expected, const char* meaning) const {
  if (sizes_.equals(expected)) return;
  refuse(name_, " must have shape ", listed(expected), " (", meaning, "), but has ", shape());
}

void Argument::require_unit_inner_stride() const {
  if (stride(-1) == 1 || size(-1) <= 1 || numel() == 0) return;
  refuse(name_, " must have stride 1 in its last dimension, but has strides ", steps());
}

void Argument::require_indices(IndexForms forms) const {
  const bool may_convert = forms == IndexForms::kConvertible;
  if (!may_convert || dtype_ != ScalarType::Long) require_dtype(ScalarType::Int);
  if (may_convert) return;
  if (dim() == 1 && !is_contiguous()) {
    refuse(name_, " must be contiguous, but has shape ", shape(), " and strides ", steps());
  }
  require_unit_inner_stride();
}

void Argument::require_distinct_elements() const {
  for (int64_t i = 0; i < dim(); ++i) {
    if (stride(i) != 0 || size(i) <= 1 || numel() == 0) continue;
    refuse(name_, " must not repeat elements, as it is written, but has strides ", steps());
  }
}

void Argument::require_dense_rows_apart() const {
  require_unit_inner_stride();
  if (size(0) <= 1 || stride(0) >= size(1)) return;
  refuse(name_, " must not repeat elements, as it is written, but has shape ", shape(),
         " and strides ", steps());
}

Dense::Dense(const Argument& input, int alignment) : data_(input.data()) {
  if (input.is_contiguous() && reinterpret_cast<uintptr_t>(data_) % alignment == 0) return;
  copy_ = torch::stable::new_empty(input.tensor(), input.sizes());
  torch::stable::copy_(*copy_, input.tensor());
  data_ = copy_->const_data_ptr();
}

}  // namespace dsa::ops
