// Preloaded into Python by serial.py. It adds up the time for which the GIL and each of the native
// core's locks are held, by standing in for the pthread functions that they are made of.

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <ctime>
#include <dlfcn.h>
#include <pthread.h>

namespace {

enum Kind { gil, queue, other, kinds };
std::atomic<int64_t> nanoseconds[kinds];

// CPython signals one condition as it takes the GIL, and another as it drops it.
const void *gil_taken, *gil_dropped;
// The native core's code, and the one lock of its own that it waits with.
uintptr_t core_start, core_stop;
std::atomic<const void *> queue_lock;

thread_local const void *last_signal, *held_lock;
thread_local int64_t gil_since, lock_since;

int64_t now(clockid_t clock) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

void count(Kind kind, int64_t time) {
  nanoseconds[kind].fetch_add(time, std::memory_order_relaxed);
}

void begin_hold(const void *lock) {
  held_lock = lock;
  lock_since = now(CLOCK_MONOTONIC);
}

// A thread's own clock takes longer to read than a lock is held. So a longer hold than this is
// taken for one whose thread was descheduled, and is counted as only this long.
constexpr int64_t longest_hold = 100'000;

void end_hold() {
  const int64_t time = std::min(now(CLOCK_MONOTONIC) - lock_since, longest_hold);
  count(held_lock == queue_lock.load(std::memory_order_relaxed) ? queue : other, time);
  held_lock = nullptr;
}

template <typename Function> Function *real(const char *name) {
  // Without a version, x86-64's older conditions may be found.
  void *found = dlvsym(RTLD_NEXT, name, "GLIBC_2.3.2");
  return reinterpret_cast<Function *>(found ? found : dlsym(RTLD_NEXT, name));
}

template <typename Wait> int waiting(const void *lock, Wait wait) {
  if (lock != held_lock)
    return wait();
  queue_lock = lock;
  end_hold();
  const int result = wait();
  begin_hold(lock);
  return result;
}

} // namespace

extern "C" {

int pthread_mutex_lock(pthread_mutex_t *lock) {
  static const auto next = real<int(pthread_mutex_t *)>("pthread_mutex_lock");
  const auto caller = reinterpret_cast<uintptr_t>(__builtin_return_address(0));
  const int result = next(lock);
  if (caller >= core_start && caller < core_stop && !held_lock)
    begin_hold(lock);
  return result;
}

int pthread_mutex_unlock(pthread_mutex_t *lock) {
  static const auto next = real<int(pthread_mutex_t *)>("pthread_mutex_unlock");
  if (lock == held_lock)
    end_hold();
  return next(lock);
}

int pthread_cond_wait(pthread_cond_t *condition, pthread_mutex_t *lock) {
  static const auto next = real<decltype(pthread_cond_wait)>("pthread_cond_wait");
  return waiting(lock, [&] { return next(condition, lock); });
}

int pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *lock, clockid_t clock,
                           const timespec *until) {
  static const auto next = real<decltype(pthread_cond_clockwait)>("pthread_cond_clockwait");
  return waiting(lock, [&] { return next(condition, lock, clock, until); });
}

int pthread_cond_signal(pthread_cond_t *condition) {
  static const auto next = real<int(pthread_cond_t *)>("pthread_cond_signal");
  last_signal = condition;
  if (condition == gil_taken)
    gil_since = now(CLOCK_THREAD_CPUTIME_ID);
  else if (condition == gil_dropped && gil_since)
    count(gil, now(CLOCK_THREAD_CPUTIME_ID) - gil_since);
  return next(condition);
}

// Python calls the first of these without the GIL, and then at once the second with it.
void note_gil_dropped() { gil_dropped = last_signal; }
void note_gil_taken() { gil_taken = last_signal; }

void note_core(uintptr_t start, uintptr_t stop) {
  core_start = start;
  core_stop = stop;
}

void read_totals(int64_t *totals) {
  for (int kind = 0; kind < kinds; ++kind) {
    totals[kind] = nanoseconds[kind];
  }
}
}
