// Shared by the parts of `opscope.agent._native`. agent/_native.pyi describes its functions.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <string>
#include <utility>

#include "opscope_adapter.h"

// An owned reference, or null.
class Ref {
 public:
  explicit Ref(PyObject* object = nullptr) : object_(object) {}
  Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Ref& operator=(Ref&& other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() { Py_XDECREF(object_); }
  operator PyObject*() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }

 private:
  PyObject* object_;
};

// Null where the text isn't a string. Lone surrogates, as in odd file names, are escaped.
inline Ref utf8(PyObject* text) {
  return Ref(PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace"));
}

template <class Function>
PyCFunction as_method(Function function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

// Each adds its functions to the module, and returns -1 on failure.
int add_sections(PyObject* module);
int add_stack_probes(PyObject* module);
int add_allocation_hooks(PyObject* module);
int add_sampling(PyObject* module);
int add_routine(PyObject* module);

// Runs `body` under the GIL from a thread that may not hold it, keeping any pending exception.
// It is skipped on threads that Python doesn't know, and once `close_python` has been called.
bool with_python(void (*body)(void*), void* argument);
void open_python();
void close_python();

template <class Body>
bool with_python(Body body) {
  return with_python([](void* argument) { (*static_cast<Body*>(argument))(); }, &body);
}
