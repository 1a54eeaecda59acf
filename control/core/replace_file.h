// Writes a small file so that a reader sees the old content or the new, never a part. Any thread.
#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>

namespace mx::control {

// Throws std::system_error.
inline void replace_file(const std::string& path, std::string_view content) {
  std::error_code absent;
  // Such as /dev/stdout, which must stay what it is.
  const bool is_special = std::filesystem::is_other(path, absent) || std::filesystem::is_symlink(path, absent);
  const std::string draft = is_special ? path : path + ".tmp" + std::to_string(getpid());
  std::ofstream file(draft, std::ios::binary);
  file << content;
  file.close();
  if (file && (is_special || std::rename(draft.c_str(), path.c_str()) == 0)) return;
  const int error = errno;
  if (!is_special) std::remove(draft.c_str());
  throw std::system_error(error, std::generic_category(), "cannot write " + path);
}

}  // namespace mx::control
