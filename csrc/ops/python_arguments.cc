#include "ops/python_arguments.h"

#include <dlfcn.h>

#include "ops/context.h"
#include "ops/dlpack.h"

namespace dsa::ops {
namespace {

template <class Type>
Type* symbol(const char* name) {
  return reinterpret_cast<Type*>(dlsym(RTLD_DEFAULT, name));
}

using Object = PythonObject*;

struct Python {
  Object tensor_type;
  Object none;
  dlpack::Describe describe_tensor;

#define DSA_PYTHON(name, ...) std::add_pointer_t<__VA_ARGS__> name = symbol<__VA_ARGS__>(#name)
  DSA_PYTHON(PyErr_Clear, void());
  DSA_PYTHON(PyErr_Occurred, Object());
  DSA_PYTHON(PyErr_SetString, void(Object, const char*));
  DSA_PYTHON(PyExc_RuntimeError, Object);
  DSA_PYTHON(PyLong_AsLongLong, long long(Object));
  DSA_PYTHON(PyObject_Type, Object(Object));
  DSA_PYTHON(PyTuple_GetItem, Object(Object, intptr_t));
  DSA_PYTHON(PyTuple_Size, intptr_t(Object));
  DSA_PYTHON(Py_DecRef, void(Object));
#undef DSA_PYTHON
};

std::optional<Python> python;

struct NeedsDispatcher {};

View view_of(Object tensor) {
  // A subclass may have no memory, or its own idea of the op.
  const Object type = python->PyObject_Type(tensor);
  python->Py_DecRef(type);
  dlpack::Description described;
  if (type != python->tensor_type || python->describe_tensor(tensor, &described) != 0) {
    throw NeedsDispatcher();
  }
  using enum dlpack::DeviceType;
  const dlpack::DeviceType device = described.device_type;
  const bool is_gpu = device == kCuda || device == kRocm;
  const bool is_int32 =
      described.type_code == dlpack::TypeCode::kSignedInteger && described.type_bits == 32;
  if (!is_int32 || (!is_gpu && device != kCpu)) throw NeedsDispatcher();
  return {.is_present = true,
          .dtype = ScalarType::Int,
          .device = is_gpu ? described.device_index : kCpuDevice,
          .dimensions = described.dimensions,
          .sizes = described.sizes,
          .strides = described.strides,
          .data = static_cast<char*>(described.data) + described.byte_offset};
}

class PythonArguments final : public Arguments {
 public:
  explicit PythonArguments(Object tuple) : tuple_(tuple) {}

  View tensor(Access) override { return view_of(next()); }

  View optional_tensor(Access) override {
    const Object item = next();
    return item == python->none ? View{} : view_of(item);
  }

  void append_tensors(Access, std::vector<View>& views) override {
    const Object list = next();
    const intptr_t count = python->PyTuple_Size(list);
    if (count < 0) throw NeedsDispatcher();
    for (intptr_t i = 0; i < count; ++i) views.push_back(view_of(python->PyTuple_GetItem(list, i)));
  }

  int64_t integer() override {
    const int64_t value = python->PyLong_AsLongLong(next());
    if (value == -1 && python->PyErr_Occurred()) throw NeedsDispatcher();
    return value;
  }

 private:
  Object next() {
    const Object item = python->PyTuple_GetItem(tuple_, index_++);
    if (!item) throw NeedsDispatcher();
    return item;
  }

  Object tuple_;
  intptr_t index_ = 0;
};

}  // namespace

void connect_python(PythonObject* tensor_type, PythonObject* exchange_capsule, PythonObject* none) {
  const auto open_capsule =
      symbol<const dlpack::ExchangeTable*(Object, const char*)>("PyCapsule_GetPointer");
  const dlpack::ExchangeTable* exchange = open_capsule(exchange_capsule, dlpack::kCapsuleName);
  // A table of another major version has another layout. Calls then take the dispatcher.
  if (!exchange || exchange->major_version != dlpack::kMajorVersion) return;
  python = Python{tensor_type, none, exchange->describe};
}

bool call_from_python(void (*op)(Arguments&), PythonObject* arguments) {
  if (!python || !python->describe_tensor) return false;
  try {
    PythonArguments reader(arguments);
    op(reader);
  } catch (const NeedsDispatcher&) {
    python->PyErr_Clear();
    return false;
  } catch (const std::exception& error) {
    python->PyErr_SetString(*python->PyExc_RuntimeError, error.what());
  }
  return true;
}

}  // namespace dsa::ops
