// Starts, watches and ends a program under test. One thread at a time.
#include "multiplexer/testing/process.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <fstream>
#include <iostream>
#include <sstream>
#include <system_error>
#include <thread>

namespace multiplexer::testing {
namespace {

constexpr std::size_t kShownLogBytes = 4096;
constexpr int kSignalStatusBase = 128;

std::vector<char*> c_strings(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_with(const std::vector<std::string>& added) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) entries.emplace_back(*entry);
  for (const std::string& entry : added) {
    const std::string prefix = entry.substr(0, entry.find('=')) + '=';
    std::erase_if(entries, [&](const std::string& old) { return old.starts_with(prefix); });
    entries.push_back(entry);
  }
  return entries;
}

}  // namespace

bool eventually(const std::function<bool()>& condition, float timeout) {
  const auto start = std::chrono::steady_clock::now();
  while (!condition()) {
    if (std::chrono::steady_clock::now() - start >= std::chrono::duration<float>(timeout)) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

TemporaryFolder::TemporaryFolder() {
  std::string name = std::filesystem::temp_directory_path() / "multiplexer-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::system_error(errno, std::generic_category(), "cannot make " + name);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TemporaryFolder::write(const std::string& name, const std::string& content) const {
  std::string file = path_ / name;
  if (!(std::ofstream(file, std::ios::binary) << content << std::flush)) {
    throw std::runtime_error("cannot write " + file);
  }
  return file;
}

Process::Process(std::vector<std::string> command, const std::vector<std::string>& environment) : name_(command.at(0)) {
  const std::string log_file = folder_.write("log", "");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log_file.c_str(), O_WRONLY | O_APPEND, 0);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  std::vector<std::string> entries = environment_with(environment);
  const int error =
      posix_spawnp(&pid_, name_.c_str(), &actions, nullptr, c_strings(command).data(), c_strings(entries).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start " + name_);
}

Process::~Process() {
  if (!status_taken_) {
    const int status = stop();
    if (status != 0) ADD_FAILURE() << name_ << " did not exit cleanly: status " << status;
  }
  if (::testing::Test::HasFailure()) {
    const std::string text = log();
    std::cerr << "--- the end of the log of " << name_ << ", process " << pid_ << " ---\n"
              << text.substr(text.size() - std::min(text.size(), kShownLogBytes));
  }
}

bool Process::running() {
  int status = 0;
  if (!status_ && waitpid(pid_, &status, WNOHANG) == pid_) {
    status_ = WIFEXITED(status) ? WEXITSTATUS(status) : kSignalStatusBase + WTERMSIG(status);
  }
  return !status_;
}

std::string Process::log() const {
  std::ostringstream text;
  text << std::ifstream(folder_.path() / "log", std::ios::binary).rdbuf();
  return text.str();
}

bool Process::wait_for_log(const std::string& text, float timeout) {
  const auto logged = [&] { return log().find(text) != std::string::npos; };
  return eventually([&] { return logged() || !running(); }, timeout) && logged();
}

void Process::signal(int number) {
  if (running()) ::kill(pid_, number);
}

void Process::freeze() {
  signal(SIGSTOP);
  siginfo_t ignored{};
  while (running() && waitid(P_PID, pid_, &ignored, WSTOPPED | WEXITED | WNOWAIT) != 0 && errno == EINTR) {
  }
}

void Process::thaw() { signal(SIGCONT); }

std::optional<int> Process::wait(float timeout) {
  status_taken_ = eventually([&] { return !running(); }, timeout);
  return status_;
}

int Process::stop(float timeout) {
  thaw();
  signal(SIGTERM);
  if (!wait(timeout)) kill();
  return status_.value_or(kSignalStatusBase + SIGKILL);
}

void Process::kill() {
  signal(SIGKILL);
  wait();
}

}  // namespace multiplexer::testing
