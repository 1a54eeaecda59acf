// Results on standard output, complaints on standard error, and files. Any thread.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace mx::cli {

// These three throw when the output takes no more, so that a full disk is never a success.
void print(std::string_view bytes);
void print_line(std::string_view line);
void flush_output();

// One line, "mxcontrol: ...", made printable.
void complain(std::string_view text);

// The same, for news that is no failure.
inline void announce(std::string_view text) { complain(text); }

[[noreturn]] void throw_errno(const std::string& what_failed);

// A file opened in fopen's mode "w", "wx" or "a", or standard output for "-". Every failure throws.
class OutputFile {
 public:
  // `permissions` are for a file that is new, before the umask.
  OutputFile(const std::string& path, const std::string& mode, unsigned permissions = 0666);
  void write(std::string_view bytes);
  void flush();

 private:
  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

// A file's bytes, or standard input's for "-". Throws when it has more than `most_bytes`.
std::string read_whole(const std::string& path, std::size_t most_bytes);

// Waits for standard input, and returns how many bytes it gave: 0 at its end.
std::size_t read_input(char* bytes, std::size_t most_bytes);

// 2030-01-02T03:04:05.678901Z
std::string format_time(std::uint64_t microseconds_since_1970);

// 12, 3.4k, 5.6M
std::string format_quantity(double amount);

// Aligned columns under a row of titles. Cells are made printable.
class Table {
 public:
  // A title that starts with '>' has its column aligned to the right.
  explicit Table(std::vector<std::string> titles);
  void add(std::vector<std::string> cells);
  std::string text() const;

 private:
  std::vector<bool> to_the_right_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace mx::cli
