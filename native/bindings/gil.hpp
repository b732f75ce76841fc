// Letting go of the GIL and taking it back, in a way that survives the interpreter's exit.
//
// Before Python 3.14, a daemon thread that asks for the GIL during exit is ended by unwinding its
// stack, and that aborts the process from inside a binding. Here it waits for the end instead.
#pragma once

#include <Python.h>
#include <unistd.h>

namespace tonearm {

template <typename Take> void take_gil_or_park(Take take) {
  try {
    take();
  } catch (...) {
    for (;;)
      ::pause();
  }
}

class WithoutGil {
public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil &) = delete;
  ~WithoutGil() {
    take_gil_or_park([&] { PyEval_RestoreThread(thread_); });
  }

private:
  PyThreadState *thread_ = PyEval_SaveThread();
};

class WithGil {
public:
  WithGil() {
    take_gil_or_park([&] { state_ = PyGILState_Ensure(); });
  }
  WithGil(const WithGil &) = delete;
  ~WithGil() { PyGILState_Release(state_); }

private:
  PyGILState_STATE state_;
};

} // namespace tonearm
