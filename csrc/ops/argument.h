// A tensor argument and its checks. Each refusal names it, what was expected and what was given.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <ostream>
#include <string>

#include "platform/indices.h"
#include "platform/refusal.h"

namespace dsa::ops {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using OptionalTensor = std::optional<Tensor>;
using Sizes = torch::headeronly::IntHeaderOnlyArrayRef;

inline constexpr int kCpuDevice = -1;  // torch's index for it. GPUs count from 0.

enum class Access { kRead, kWrite };

// Which tensors of indices an op takes. A function that is about to convert some may first ask
// whether the op takes everything else, so that a refusal never waits for a copy.
enum class IndexForms { kDenseInt32, kConvertible };

inline IndexForms index_forms(bool before_conversion, const OptionalTensor& out) {
  if (before_conversion && out) refuse("before_conversion must be False when out is given");
  return before_conversion ? IndexForms::kConvertible : IndexForms::kDenseInt32;
}

std::string listed(Sizes values);
std::string dtype_name(ScalarType type);

// It prints as `text`, `text.field` or `text[index].field`.
struct Name {
  const char* text = "";
  const char* field = nullptr;
  int index = -1;

  Name(const char* text = "", const char* field = nullptr, int index = -1)
      : text(text), field(field), index(index) {}
  friend std::ostream& operator<<(std::ostream& stream, const Name& name);
};

// What the checks need of a tensor, read once, since each question to torch is a call. It borrows
// from the tensor, and may stand for an absent one.
class Argument {
 public:
  Argument(Name name = {}) : name_(name) {}
  Argument(Name name, const Tensor& tensor, Access access = Access::kRead);
  Argument(Name name, const OptionalTensor& tensor, Access access = Access::kRead)
      : Argument(tensor ? Argument(name, *tensor, access) : Argument(name)) {}

  explicit operator bool() const { return tensor_ != nullptr; }
  const Tensor& tensor() const { return *tensor_; }
  const Name& name() const { return name_; }
  bool is_written() const { return access_ == Access::kWrite; }
  int device() const { return device_; }
  ScalarType dtype() const { return dtype_; }
  int64_t element_bytes() const { return tensor_->element_size(); }

  int64_t dim() const { return sizes_.size(); }
  Sizes sizes() const { return sizes_; }
  Sizes strides() const { return {strides_, sizes_.size()}; }
  // A negative dimension counts from the last.
  int64_t size(int64_t dimension) const { return sizes_[wrapped(dimension)]; }
  int64_t stride(int64_t dimension) const { return strides_[wrapped(dimension)]; }
  // The stride of a dimension that has one entry is arbitrary, and must not spoil alignment.
  int64_t stride_bytes(int64_t dimension) const {
    return size(dimension) > 1 ? stride(dimension) * element_bytes() : 0;
  }
  int64_t numel() const;
  bool is_contiguous() const;

  // Null for an absent tensor.
  template <class Element = char>
  Element* data() const {
    return static_cast<Element*>(data_);
  }

  std::string shape() const { return listed(sizes()); }
  std::string steps() const { return listed(strides()); }

  void require_device_of(const Argument& other) const;
  void require_dtype(ScalarType type) const;
  void require_dtype_of(const Argument& other) const;
  FloatType float_type() const;  // Refuses any other dtype.
  bool is_fnuz() const;          // Refuses any dtype but the two kinds of e4m3.
  Indices indices() const;       // Along the last dimension. Refuses all but int32 and int64.
  void require_dimensions(int64_t dimensions) const;
  // `meaning` says where the sizes come from.
  void require_shape(std::initializer_list<int64_t> shape, const char* meaning) const;
  void require_unit_inner_stride() const;
  // Its dtype and strides, as a vector or a table of indices.
  void require_indices(IndexForms forms) const;
  // As torch's in-place ops do, this refuses expanded tensors and trusts other strides.
  void require_distinct_elements() const;
  // Of a matrix that is written.
  void require_dense_rows_apart() const;

 private:
  size_t wrapped(int64_t dimension) const { return dimension < 0 ? dimension + dim() : dimension; }

  Name name_;
  const Tensor* tensor_ = nullptr;
  Access access_ = Access::kRead;
  ScalarType dtype_ = ScalarType::Undefined;
  int device_ = kCpuDevice;
  Sizes sizes_;
  const int64_t* strides_ = nullptr;
  void* data_ = nullptr;
};

// An input's elements, contiguous and aligned. They are copied if the tensor's own are not. Only an
// op can tell, since compiled code does not know its tensors' addresses.
class Dense {
 public:
  Dense(const Argument& input, int alignment);

  template <class Element>
  const Element* data() const {
    return static_cast<const Element*>(data_);
  }

 private:
  OptionalTensor copy_;
  const void* data_;
};

}  // namespace dsa::ops
