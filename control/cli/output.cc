#include "control/cli/output.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <system_error>

#include "proto/descriptor.h"
#include "proto/text.h"

namespace mx::cli {
namespace {

using FilePointer = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

FilePointer open_file(const std::string& path, const std::string& mode, std::FILE* standard, unsigned permissions = 0) {
  if (path == "-") return {standard, [](std::FILE*) { return 0; }};
  int flags = mode == "r" ? O_RDONLY : O_WRONLY | O_CREAT;
  if (mode == "w") flags |= O_TRUNC;
  if (mode == "wx") flags |= O_EXCL;
  if (mode == "a") flags |= O_APPEND;
  Descriptor descriptor(::open(path.c_str(), flags | O_CLOEXEC, permissions));
  FilePointer file(descriptor ? ::fdopen(descriptor.get(), mode.substr(0, 1).c_str()) : nullptr, &std::fclose);
  if (!file) throw_errno("cannot open " + path);
  descriptor.release();
  return file;
}

std::size_t count_characters(const std::string& utf8) {
  return static_cast<std::size_t>(
      std::count_if(utf8.begin(), utf8.end(), [](char byte) { return (byte & 0xC0) != 0x80; }));
}

}  // namespace

void print(std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), stdout) != bytes.size()) throw_errno("cannot write the output");
}

void print_line(std::string_view line) {
  print(line);
  print("\n");
}

void flush_output() {
  if (std::fflush(stdout) != 0) throw_errno("cannot write the output");
}

void complain(std::string_view text) {
  std::fflush(stdout);  // keeps the order when both go to one place
  std::fprintf(stderr, "mxcontrol: %s\n", proto::printable(text).c_str());
}

void throw_errno(const std::string& what_failed) {
  throw std::system_error(errno, std::generic_category(), what_failed);
}

OutputFile::OutputFile(const std::string& path, const std::string& mode, unsigned permissions)
    : path_(path == "-" ? "the output" : path), file_(open_file(path, mode, stdout, permissions)) {}

void OutputFile::write(std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size()) throw_errno("cannot write " + path_);
}

void OutputFile::flush() {
  if (std::fflush(file_.get()) != 0) throw_errno("cannot write " + path_);
}

std::string read_whole(const std::string& path, std::size_t most_bytes) {
  const FilePointer file = open_file(path, "r", stdin);
  const std::string name = path == "-" ? "standard input" : path;
  std::string bytes;
  char block[65536];
  while (std::feof(file.get()) == 0) {
    bytes.append(block, std::fread(block, 1, sizeof block, file.get()));
    if (std::ferror(file.get()) != 0) throw_errno("cannot read " + name);
    if (bytes.size() > most_bytes) throw std::length_error(fmt::format("{} is over {} bytes", name, most_bytes));
  }
  return bytes;
}

std::size_t read_input(char* bytes, std::size_t most_bytes) {
  const ssize_t count = ::read(STDIN_FILENO, bytes, most_bytes);
  if (count < 0) throw_errno("cannot read standard input");
  return static_cast<std::size_t>(count);
}

std::string format_time(std::uint64_t microseconds_since_1970) {
  const auto seconds = static_cast<std::time_t>(microseconds_since_1970 / 1'000'000);
  std::tm parts{};
  char text[40];
  std::strftime(text, sizeof text, "%FT%T", gmtime_r(&seconds, &parts));
  return fmt::format("{}.{:06}Z", text, microseconds_since_1970 % 1'000'000);
}

std::string format_quantity(double amount) {
  if (amount < 999.5) return fmt::format("{:.3g}", amount < 0.005 ? 0 : amount);
  std::string_view units = "kMGTP";
  for (amount /= 1000; amount >= 999.95 && units.size() > 1; amount /= 1000) units.remove_prefix(1);
  return fmt::format("{:.1f}{}", amount, units.front());
}

Table::Table(std::vector<std::string> titles) {
  for (std::string& title : titles) {
    to_the_right_.push_back(title.starts_with('>'));
    if (to_the_right_.back()) title.erase(0, 1);
  }
  rows_.push_back(std::move(titles));
}

void Table::add(std::vector<std::string> cells) {
  cells.resize(to_the_right_.size());
  for (std::string& cell : cells) cell = proto::printable(cell);
  rows_.push_back(std::move(cells));
}

std::string Table::text() const {
  std::vector<std::size_t> widths(to_the_right_.size());
  for (const auto& row : rows_) {
    for (std::size_t at = 0; at < row.size(); ++at) widths[at] = std::max(widths[at], count_characters(row[at]));
  }
  std::string text;
  for (const auto& row : rows_) {
    std::string line;
    for (std::size_t at = 0; at < row.size(); ++at) {
      const std::string padding(widths[at] - count_characters(row[at]), ' ');
      line += (to_the_right_[at] ? padding + row[at] : row[at] + padding) + "  ";
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

}  // namespace mx::cli
