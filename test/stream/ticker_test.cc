// The example ticker, as processes.
#include <gtest/gtest.h>

#include <csignal>
#include <fstream>
#include <sstream>

#include "multiplexer/testing/cluster.h"

namespace multiplexer::stream {
namespace {

using testing::Process;

class Ticker : public ::testing::Test {
 protected:
  static std::string environment(const char* name) {
    const char* const value = std::getenv(name);
    return value != nullptr ? value : throw std::runtime_error(std::string(name) + " is not set; meson test sets it");
  }
  static std::string read_file(const std::string& path) {
    std::ostringstream bytes;
    bytes << std::ifstream(path).rdbuf();
    return bytes.str();
  }
  static std::size_t peak_megabytes(const Process& process) {
    const std::string status = read_file("/proc/" + std::to_string(process.pid()) + "/status");
    return std::stoul(status.substr(status.find("VmHWM:") + std::string("VmHWM:").size())) / 1024;
  }
  static bool says(Process& process, const std::string& text) { return process.wait_for_log(text, 120); }

  std::vector<std::string> ticker(std::vector<std::string> arguments) const {
    arguments.insert(arguments.begin(), {environment("MX_BIN") + "/example-ticker", "-M", cluster.endpoint()});
    return arguments;
  }

  // 250 MiB go to a watcher that sleeps after each tick; one end would hold most of it without flow control.
  void expect_bounded_memory(const std::vector<std::string>& flags, const std::string& ready) {
    std::vector<std::string> watch{"watch", "--pause", "0.002"};
    std::vector<std::string> publish{"publish", "--size", "262144"};
    watch.insert(watch.end(), flags.begin(), flags.end());
    publish.insert(publish.end(), flags.begin(), flags.end());
    Process watcher(ticker(watch));
    ASSERT_TRUE(says(watcher, ready));
    Process publisher(ticker(publish));
    ASSERT_TRUE(says(watcher, "tick 1000\n"));
    EXPECT_LT(peak_megabytes(publisher), 64U);
    EXPECT_LT(peak_megabytes(watcher), 64U);
    EXPECT_EQ(publisher.stop(), 0);
    EXPECT_EQ(watcher.stop(), 0);
    const std::string log = publisher.log();
    const std::size_t published = std::stoul(log.substr(log.find("published ") + std::string("published ").size()));
    EXPECT_TRUE(says(watcher, "received " + std::to_string(published) + " ticks, missed 0, 0 came again"));
  }

  testing::Cluster cluster{read_file(environment("MX_SOURCE") + "/client/libraries/stream/example/ticker.rules")};
};

TEST_F(Ticker, SlowWatcherCostsBoundedMemoryThroughTheBroker) { expect_bounded_memory({}, "channel: connected"); }

TEST_F(Ticker, SlowWatcherCostsBoundedMemoryPointToPoint) {
  expect_bounded_memory({"--point-to-point"}, "channel: listening");
}

TEST_F(Ticker, ThroughTheBrokerBothEndsGoOnAfterARestart) {
  Process watcher(ticker({"watch"}));
  Process publisher(ticker({"publish", "--pause", "0.0005", "--confirm"}));
  ASSERT_TRUE(says(watcher, "tick 0\n"));
  cluster.restart(0);
  ASSERT_TRUE(says(watcher, "ended; retrying"));
  const std::size_t seen = watcher.log().size();
  EXPECT_TRUE(testing::eventually([&] { return watcher.log().find("\ntick ", seen - 1) != std::string::npos; }, 120));
  EXPECT_EQ(publisher.stop(), 0);
  EXPECT_EQ(watcher.stop(), 0);
  EXPECT_NE(watcher.log().find("channel: connected", watcher.log().find("retrying")), std::string::npos);
  EXPECT_EQ(watcher.log().find("ticks: "), std::string::npos);  // neither an error nor a completion
}

TEST_F(Ticker, PointToPointBreaksAtACrashAndANewStreamMissesNothing) {
  Process watcher(ticker({"watch", "--point-to-point", "--pause", "0.0005"}));
  Process publisher(ticker({"publish", "--point-to-point", "--count", "4000"}));
  ASSERT_TRUE(says(watcher, "tick 0\n"));
  watcher.freeze();
  cluster.kill(0);
  watcher.thaw();
  cluster.start(0);
  EXPECT_EQ(publisher.wait(120), 0);
  EXPECT_EQ(watcher.wait(120), 0);
  EXPECT_TRUE(says(watcher, "channel: failed: "));
  EXPECT_TRUE(says(watcher, "ticks: completed"));
  EXPECT_TRUE(says(watcher, "received 4000 ticks, missed 0,"));
}

}  // namespace
}  // namespace multiplexer::stream
