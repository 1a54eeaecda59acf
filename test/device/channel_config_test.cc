// Properties, and channels from flags and files.
#include "client/libraries/device/channel_config.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace multiplexer::device {
namespace {

class ChannelConfiguration : public ::testing::Test {
 protected:
  void SetUp() override { properties.set("id", "sink"); }
  void TearDown() override { std::filesystem::remove(path); }

  void use_file(const std::string& property, const std::string& bytes) {
    std::ofstream(path, std::ios::binary) << bytes;
    properties.set(property, path);
  }
  std::vector<ChannelConfig> load() {
    load_configuration(properties);
    return read_channels(properties);
  }
  ::testing::AssertionResult refused_with(const std::string& cause) {
    try {
      load();
    } catch (const std::invalid_argument& error) {
      return ::testing::AssertionResult(std::string(error.what()).find(cause) != std::string::npos) << error.what();
    }
    return ::testing::AssertionFailure() << "accepted";
  }

  Properties properties;
  const std::string path = ::testing::TempDir() + "channel_config_" + std::to_string(getpid());
};

TEST_F(ChannelConfiguration, FlagsGiveChannelsWithRepeatedKeysAndAddresses) {
  properties.set("channel-config",
                 "name=in, method=bind,type=300,key=a,key=b=c,address=h:1,address=[::1],rateLogging=0;"
                 "name=out,method=connect,type=301,confirm=true,capacity=8,timeout=0.5");
  const auto channels = load();
  ASSERT_EQ(channels.size(), 2U);
  EXPECT_TRUE(channels[0].bound);
  EXPECT_EQ(channels[0].keys, (std::vector<std::string>{"a", "b=c"}));
  EXPECT_EQ(channels[0].rate_logging_seconds, 0);
  EXPECT_EQ(read_addresses(properties, "chans.in.address"), (Addresses{{"h", 1}, {"::1", 1980}}));
  EXPECT_EQ(channels[1].type, 301U);
  EXPECT_TRUE(channels[1].confirm);
  EXPECT_EQ(channels[1].capacity, 8U);
  EXPECT_EQ(channels[1].timeout_seconds, 0.5);
  EXPECT_EQ(channels[1].rate_logging_seconds, 1);
}

TEST_F(ChannelConfiguration, BadFlagsNameTheirCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"method=bind,type=300", "needs a name"},
      {"name=a", "nothing but a name"},
      {"name=a,bind", "is not FIELD=VALUE"},
      {"name=a,type=300", "chans.a.method is not set"},
      {"name=a,method=pull,type=300", "bind or connect"},
      {"name=a,method=bind,type=99", "from 100"},
      {"name=a,method=bind,type=4294967296", "from 100"},
      {"name=a,method=bind,type=3x", "whole number"},
      {"name=a,method=bind,type=JOB", "needs --rules"},
      {"name=a,method=bind,type=300,type=301", "given twice"},
      {"name=a,method=bind,type=300,colour=red", "no field \"colour\""},
      {"name=a,method=bind,type=300,capacity=0", "1 or more"},
      {"name=a,method=bind,type=300,rateLogging=-1", "rateLogging"},
      {"name=a,method=bind,type=300,confirm=1", "belong to the connect channel"},
      {"name=a,method=bind,type=300,key=" + std::string(257, 'k'), "256 bytes"},
      {"name=a,method=bind,type=300,key=\xff", "UTF-8"},
      {"name=a,method=connect,type=300,key=x,key=y", "one key at most"},
      {"name=a,method=connect,type=300,batch=yes", "true, false"},
      {"name=a,method=bind,type=300;name=a,method=bind,type=301", "given twice"},
      {"name=a,method=bind,type=300;name=b,method=bind,type=300", "both bind type 300"},
      {"name=a,method=bind,type=300,key=k;name=b,method=bind,type=300,key=k", "with key \"k\""},
  };
  for (const auto& [flags, cause] : cases) {
    properties.set("channel-config", flags);
    EXPECT_TRUE(refused_with(cause)) << flags;
  }
}

TEST_F(ChannelConfiguration, FileWithByteOrderMarkAndCrlfGivesThisDevicesPart) {
  use_file("mq-config",
           "\xEF\xBB\xBF{\"devices\": [\r\n // a comment\r\n{\"id\": \"other\"},\r\n"
           R"({"id": "sink", "properties": {"rate": 2.5},)"
           R"( "channels": [{"name": "in", "method": "bind", "type": 300, "key": ["zażółć", "b"]}]}]})"
           "\r\n");
  const auto channels = load();
  ASSERT_EQ(channels.size(), 1U);
  EXPECT_EQ(channels[0].keys, (std::vector<std::string>{"zażółć", "b"}));
  EXPECT_EQ(properties.number("rate"), 2.5);
}

TEST_F(ChannelConfiguration, BadFilesNameTheirCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "parse error"},
      {"{\n\"devices\": [}", "line 2"},
      {"[]", "no list \"devices\""},
      {R"({"devices": [3]})", "needs a text \"id\""},
      {R"({"devices": [{"id": "x"}]})", "no device has the id \"sink\""},
      {R"({"devices": [{"id": "sink"}, {"id": "sink"}]})", "two devices"},
      {R"({"devices": [{"id": "sink", "chanels": []}]})", "chanels"},
      {R"({"devices": [{"id": "sink", "channels": [{"name": "a", "key": ["a;b"]}]}]})", "without ';'"},
      {R"({"devices": [{"id": "sink", "channels": [{"name": "a", "key": "a", "key": "b"}]}]})", "\"key\" twice"},
      {R"({"devices": [{"id": "sink", "properties": {"control": "static"}}]})", "give the flag --control"},
  };
  for (const auto& [bytes, cause] : cases) {
    use_file("mq-config", bytes);
    EXPECT_TRUE(refused_with(cause)) << bytes;
    EXPECT_TRUE(refused_with(path));
  }
  std::filesystem::remove(path);
  EXPECT_TRUE(refused_with("No such file"));
}

TEST_F(ChannelConfiguration, SetBeatsFlagsWhichBeatTheFileWhichBeatsDefaults) {
  for (const char* field : {"type", "capacity", "timeout", "rateLogging"}) {
    properties.set_defaults({{std::string("chans.in.") + field, "100"}});
  }
  use_file("mq-config", R"({"devices": [{"id": "sink", "channels":
      [{"name": "in", "method": "bind", "type": 200, "capacity": 200, "timeout": 200}]}]})");
  properties.set("channel-config", "name=in,type=300,capacity=300");
  properties.set("chans.in.type", "400");
  const ChannelConfig channel = load().at(0);
  EXPECT_EQ(channel.type, 400U);
  EXPECT_EQ(channel.capacity, 300U);
  EXPECT_EQ(channel.timeout_seconds, 200);
  EXPECT_EQ(channel.rate_logging_seconds, 100);
}

TEST_F(ChannelConfiguration, LoadingAgainForgetsChannelsThatAreGone) {
  properties.set("channel-config", "name=old,method=bind,type=300");
  ASSERT_EQ(load().size(), 1U);
  properties.set("channel-config", "name=new,method=bind,type=300");
  const auto channels = load();
  ASSERT_EQ(channels.size(), 1U);
  EXPECT_EQ(channels[0].name, "new");
}

TEST_F(ChannelConfiguration, TypesMayBeNamesFromTheRules) {
  use_file("rules", R"(peer { type: 201 name: "WORKER" } type { type: 300 name: "JOB" })");
  properties.set("peer-type", "WORKER");
  properties.set("channel-config", "name=in,method=bind,type=JOB");
  EXPECT_EQ(load().at(0).type, 300U);
  EXPECT_EQ(read_peer_type(properties, "peer-type"), 201U);
  properties.set("channel-config", "name=in,method=bind,type=WORKER");
  EXPECT_TRUE(refused_with("does not define"));
}

}  // namespace
}  // namespace multiplexer::device
