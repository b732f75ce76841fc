#include "records/file.hpp"

#include <cerrno>
#include <fcntl.h>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "base/errors.hpp"

namespace tonearm {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

File::Stamp stamp_in(const struct stat &status) {
#ifdef __APPLE__
  const timespec changed = status.st_ctimespec;
#else
  const timespec changed = status.st_ctim;
#endif
  return {int64_t(status.st_ino), status.st_size, changed.tv_sec, changed.tv_nsec};
}

} // namespace

// A time that has not yet come is that of another clock, and shows no change.
bool File::Status::was_written_after(int64_t time) const {
  const auto now = [] { return std::chrono::system_clock::now().time_since_epoch(); };
  return written_at > time && std::chrono::nanoseconds(written_at) <= now();
}

File::File(const std::string &path, Holds holds) {
  // Without O_NONBLOCK, a pipe that has taken a file's place would wait for ever.
  do
    descriptor_ = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  while (descriptor_ < 0 && errno == EINTR);
  if (descriptor_ < 0) {
    const bool is_own_fault = errno == ENOENT || errno == EACCES || errno == ELOOP;
    const std::string problem = "the file cannot be opened (" + last_error() + ")";
    if (holds == Holds::one_record && is_own_fault)
      throw BadRecord(FailureKind::file_access, problem);
    throw UnsupportedRecord(FailureKind::file_access, problem);
  }
#ifdef O_NOATIME
  // Saves a look at the clock on every read. Only the file's owner may ask for it.
  ::fcntl(descriptor_, F_SETFL, O_NOATIME);
#endif
}

File::~File() { ::close(descriptor_); }

File::Status File::status() const {
  struct stat status;
  if (::fstat(descriptor_, &status) != 0)
    throw UnsupportedRecord(FailureKind::file_access,
                            "the file's size cannot be read (" + last_error() + ")");
#ifdef __APPLE__
  const timespec written = status.st_mtimespec;
#else
  const timespec written = status.st_mtim;
#endif
  // The clamp keeps a forged time from overflowing.
  const int64_t seconds = std::clamp<int64_t>(written.tv_sec, 0, int64_t{1} << 33);
  return {uint64_t(status.st_size), seconds * 1'000'000'000 + written.tv_nsec};
}

std::optional<File::Stamp> File::stamp() const {
  struct stat status;
  return ::fstat(descriptor_, &status) == 0 ? std::optional(stamp_in(status)) : std::nullopt;
}

std::optional<File::Stamp> File::stamp_of(const std::string &path) {
  struct stat status;
  return ::stat(path.c_str(), &status) == 0 ? std::optional(stamp_in(status)) : std::nullopt;
}

void File::will_need([[maybe_unused]] uint64_t offset, [[maybe_unused]] uint64_t size) const {
#ifdef POSIX_FADV_WILLNEED
  ::posix_fadvise(descriptor_, off_t(offset), off_t(size), POSIX_FADV_WILLNEED);
#endif
}

Bytes File::read(uint64_t offset, std::span<uint8_t> into) const {
  size_t filled = 0;
  while (filled < into.size()) {
    const ssize_t count =
        ::pread(descriptor_, &into[filled], into.size() - filled, off_t(offset + filled));
    if (count == 0)
      break;
    if (count > 0)
      filled += size_t(count);
    else if (errno != EINTR)
      throw BadRecord(FailureKind::file_access, "the file cannot be read (" + last_error() + ")");
  }
  return into.first(filled);
}

} // namespace tonearm
