// One partition's counts, fenced by its owner's token. One thread at a time.
#include "client/libraries/cluster/example/journal.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <system_error>

namespace counter {
namespace {

constexpr std::size_t kFenceDigits = 20;

void require(bool succeeded, const std::string& path) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), path);
}

// Makes the check of the fence and the write one step, as a database's transaction would.
class FileLock {
 public:
  FileLock(int descriptor, const std::string& path) : descriptor_(descriptor) {
    require(flock(descriptor, LOCK_EX) == 0, path);
  }
  ~FileLock() { flock(descriptor_, LOCK_UN); }

 private:
  int descriptor_;
};

}  // namespace

Journal::Journal(const std::string& path, std::uint64_t token)
    : path_(path), token_(token), descriptor_(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0644)) {
  require(descriptor_.get() >= 0, path_);
  const FileLock lock(descriptor_.get(), path_);
  check_fence();
  const std::string digits = std::to_string(token);
  write_at(0, std::string(kFenceDigits - digits.size(), '0') + digits);

  std::ifstream lines(path_);
  lines.seekg(kFenceDigits + 1);
  for (std::string key; std::getline(lines, key);) ++counts_[key];
}

std::uint64_t Journal::add(const std::string& key) {
  if (key.empty() || key.find('\n') != std::string::npos) throw std::invalid_argument("a key is one line of text");
  const FileLock lock(descriptor_.get(), path_);
  check_fence();
  write_at(lseek(descriptor_.get(), 0, SEEK_END), key);
  return ++counts_[key];
}

void Journal::check_fence() const {
  char fence[kFenceDigits + 1] = {};
  require(pread(descriptor_.get(), fence, kFenceDigits, 0) >= 0, path_);
  if (std::strtoull(fence, nullptr, 10) > token_) throw std::runtime_error(path_ + " has had a later owner");
}

void Journal::write_at(std::int64_t offset, std::string line) const {
  line += '\n';
  require(pwrite(descriptor_.get(), line.data(), line.size(), offset) == static_cast<ssize_t>(line.size()), path_);
}

}  // namespace counter
