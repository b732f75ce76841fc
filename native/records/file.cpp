#include "records/file.hpp"

#include <cerrno>
#include <fcntl.h>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>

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

File::File(const std::string &path) {
  do
    descriptor_ = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  while (descriptor_ < 0 && errno == EINTR);
  if (descriptor_ < 0)
    throw UnsupportedRecord(FailureKind::file_access,
                            "the file cannot be opened (" + last_error() + ")");
#ifdef O_NOATIME
  // Saves a look at the clock on every read. Only the file's owner may ask for it.
  ::fcntl(descriptor_, F_SETFL, O_NOATIME);
#endif
}

File::~File() { ::close(descriptor_); }

uint64_t File::size() const {
  struct stat status;
  if (::fstat(descriptor_, &status) != 0)
    throw UnsupportedRecord(FailureKind::file_access,
                            "the file's size cannot be read (" + last_error() + ")");
  return uint64_t(status.st_size);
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
