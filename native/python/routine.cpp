// Counts a step that is like the one before it. Coming straight after the program's ops, with cold
// caches, the same few lines cost microseconds in Python.
#include "extension.h"

#include <structmember.h>

#include <algorithm>
#include <cstddef>

namespace {

struct Routine {
  PyObject_HEAD
  PyObject* key;
  long source;
  unsigned long long until, last_edge, last_step_ns;
};

PyObject* count(PyObject* self, PyObject* const* arguments, Py_ssize_t given) {
  if (given != 2) return PyErr_Format(PyExc_TypeError, "count() takes a source and a key");
  Routine& routine = *reinterpret_cast<Routine*>(self);
  long source = PyLong_AsLong(arguments[0]);
  if (source == -1 && PyErr_Occurred()) return nullptr;
  if (source != routine.source || !routine.key) Py_RETURN_FALSE;
  int same = PyObject_RichCompareBool(Ref(Py_NewRef(routine.key)), arguments[1], Py_EQ);
  if (same < 0) return nullptr;
  unsigned long long now = opscope_now();
  if (!same || now >= routine.until) Py_RETURN_FALSE;
  opscope_step(int(source));
  routine.last_step_ns = std::max(now, routine.last_edge + 1) - routine.last_edge;
  routine.last_edge = now;
  Py_RETURN_TRUE;
}

void destroy(PyObject* self) {
  Ref type(reinterpret_cast<PyObject*>(Py_TYPE(self))), key(reinterpret_cast<Routine*>(self)->key);
  PyObject_Free(self);
}

PyMethodDef methods[] = {{"count", as_method(count), METH_FASTCALL, nullptr}, {}};

PyMemberDef members[] = {
    {"key", T_OBJECT_EX, offsetof(Routine, key), 0, nullptr},
    {"source", T_LONG, offsetof(Routine, source), 0, nullptr},
    {"until", T_ULONGLONG, offsetof(Routine, until), 0, nullptr},
    {"last_edge", T_ULONGLONG, offsetof(Routine, last_edge), 0, nullptr},
    {"last_step_ns", T_ULONGLONG, offsetof(Routine, last_step_ns), 0, nullptr},
    {},
};

PyType_Slot slots[] = {
    {Py_tp_methods, methods},
    {Py_tp_members, members},
    {Py_tp_dealloc, reinterpret_cast<void*>(destroy)},
    {},
};

PyType_Spec spec = {"opscope._Routine", sizeof(Routine), 0, Py_TPFLAGS_DEFAULT, slots};

}  // namespace

int add_routine(PyObject* module) {
  Ref type(PyType_FromSpec(&spec));
  return type ? PyModule_AddObjectRef(module, "Routine", type) : -1;
}
