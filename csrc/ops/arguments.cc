#include "ops/arguments.h"

namespace dsa::ops {

using torch::stable::detail::from;
using torch::stable::detail::to;

Arguments::~Arguments() {
  for (const AtenTensorHandle tensor : owned_) aoti_torch_delete_tensor_object(tensor);
}

View Arguments::adopt(AtenTensorHandle tensor, Access access) {
  owned_.push_back(tensor);
  bool is_defined;  // torch passes a None for a required tensor as an undefined one.
  TORCH_ERROR_CODE_CHECK(aoti_torch_is_defined(tensor, &is_defined));
  if (!is_defined) return {};
  static const int32_t int32_code = aoti_torch_dtype_int32();
  int32_t dtype, device;
  int64_t dimensions, *sizes, *strides;
  void* data;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(tensor, &dtype));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_index(tensor, &device));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dim(tensor, &dimensions));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_sizes(tensor, &sizes));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_strides(tensor, &strides));
  TORCH_ERROR_CODE_CHECK(access == Access::kWrite
                             ? torch_get_mutable_data_ptr(tensor, &data)
                             : torch_get_const_data_ptr(tensor, const_cast<const void**>(&data)));
  return {.is_present = true,
          .dtype = dtype == int32_code ? ScalarType::Int : to<ScalarType>(from(dtype)),
          .device = device,
          .dimensions = static_cast<int32_t>(dimensions),
          .sizes = sizes,
          .strides = strides,
          .data = data};
}

View Arguments::tensor(Access access) { return adopt(to<AtenTensorHandle>(*next_++), access); }

View Arguments::optional_tensor(Access access) {
  const auto tensor = to<std::optional<AtenTensorHandle>>(*next_++);
  return tensor ? adopt(*tensor, access) : View{};
}

void Arguments::append_tensors(Access access, std::vector<View>& views) {
  for (const AtenTensorHandle tensor : to<std::vector<AtenTensorHandle>>(*next_++)) {
    views.push_back(adopt(tensor, access));
  }
}

int64_t Arguments::integer() { return to<int64_t>(*next_++); }

}  // namespace dsa::ops
