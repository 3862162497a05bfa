#include "ops/python_arguments.h"

#include <dlfcn.h>

#include <cstring>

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
  dlpack::Describe describe_tensor;  // Null if every call must take the dispatcher.

#define DSA_PYTHON(name, ...) std::add_pointer_t<__VA_ARGS__> name = symbol<__VA_ARGS__>(#name)
  DSA_PYTHON(PyBytes_AsString, const char*(Object));
  DSA_PYTHON(PyBytes_FromStringAndSize, Object(const void*, intptr_t));
  DSA_PYTHON(PyBytes_Size, intptr_t(Object));
  DSA_PYTHON(PyBytes_Type, PythonObject);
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

bool has_exact_type(Object object, Object type) {
  const Object actual = python->PyObject_Type(object);
  python->Py_DecRef(actual);
  return actual == type;
}

View view_of(Object tensor) {
  // A subclass may have no memory, or its own idea of the op.
  if (!python->describe_tensor || !has_exact_type(tensor, python->tensor_type))
    throw NeedsDispatcher();
  dlpack::Description described;
  if (python->describe_tensor(tensor, &described) != 0) throw NeedsDispatcher();
  using enum dlpack::DeviceType;
  const dlpack::DeviceType device = described.device_type;
  const bool is_gpu = device == kCuda || device == kRocm;
  const bool is_int32 =
      described.type_code == dlpack::TypeCode::kSignedInteger && described.type_bits == 32;
  // A plain tensor can lack memory too: it may be empty, or stand for zeros.
  if (!is_int32 || (!is_gpu && device != kCpu) || !described.data) throw NeedsDispatcher();
  return {.is_present = true,
          .dtype = ScalarType::Int,
          .device = is_gpu ? described.device_index : kCpuDevice,
          .dimensions = described.dimensions,
          .sizes = described.sizes,
          .strides = described.strides,
          .data = static_cast<char*>(described.data) + described.byte_offset};
}

void append_views(Object tuple, std::vector<View>& views) {
  const intptr_t count = python->PyTuple_Size(tuple);
  if (count < 0) throw NeedsDispatcher();
  for (intptr_t i = 0; i < count; ++i) views.push_back(view_of(python->PyTuple_GetItem(tuple, i)));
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
    if (!has_exact_type(list, python->PyBytes_Type)) return append_views(list, views);
    const size_t count = python->PyBytes_Size(list) / sizeof(View);
    if (count == 0) return;
    views.resize(views.size() + count);
    std::memcpy(&views[views.size() - count], python->PyBytes_AsString(list), count * sizeof(View));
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
  // A table of another major version has another layout.
  const bool is_known = exchange && exchange->major_version == dlpack::kMajorVersion;
  python = Python{tensor_type, none, is_known ? exchange->describe : nullptr};
  if (!exchange) python->PyErr_Clear();
}

bool call_from_python(void (*op)(Arguments&), PythonObject* arguments) {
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

PythonObject* describe_for_python(PythonObject* tensors) {
  std::vector<View> views;
  try {
    append_views(tensors, views);
  } catch (const NeedsDispatcher&) {
    python->PyErr_Clear();
    views.clear();
  }
  return python->PyBytes_FromStringAndSize(views.data(), views.size() * sizeof(View));
}

}  // namespace dsa::ops
