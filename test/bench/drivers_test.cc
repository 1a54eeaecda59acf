// Each driver's decoder, on bytes as the real server writes them.
#include <gtest/gtest.h>

#include "bench/drivers/driver.h"
#include "bench/rules.h"
#include "multiplexer/Multiplexer.pb.h"
#include "proto/frame.h"

namespace mxbench {
namespace {

const std::string kAwkwardPayload = "\r\nPING\r\n$4\r\n\xff\x04__";

std::unique_ptr<Driver> driver_for(System system) {
  return make_driver({.system = system, .payload_bytes = kAwkwardPayload.size()});
}

void expect_message_only_when_whole(System system, const std::string& wire) {
  const auto driver = driver_for(system);
  for (std::size_t size = 1; size < wire.size(); ++size) {
    EXPECT_EQ(driver->decode(wire.substr(0, size)).kind, Unit::Kind::kIncomplete) << size;
  }
  const std::string twice = wire + wire;
  const Unit unit = driver->decode(twice);
  EXPECT_EQ(unit.kind, Unit::Kind::kMessage);
  EXPECT_EQ(unit.size, wire.size());
  EXPECT_EQ(unit.bytes, kAwkwardPayload);
  EXPECT_EQ(unit.bytes.data(), &twice[twice.find(kAwkwardPayload)]);
}

TEST(Drivers, MessageIsDecodedOnceItIsWhole) {
  expect_message_only_when_whole(System::kNats, "MSG q 1 r0 16\r\n" + kAwkwardPayload + "\r\n");
  expect_message_only_when_whole(System::kRedis,
                                 ">3\r\n$7\r\nmessage\r\n$1\r\ne\r\n$16\r\n" + kAwkwardPayload + "\r\n");
  expect_message_only_when_whole(System::kZeromq, std::string("\0\x13key", 5) + kAwkwardPayload);
  expect_message_only_when_whole(System::kZeromq, std::string("\x02\0\0\0\0\0\0\0\x10", 9) + kAwkwardPayload);
  expect_message_only_when_whole(System::kZenoh, std::string("\xbd\0\x01k\x21\x0d\x01\x10", 8) + kAwkwardPayload);
  std::string frame;
  driver_for(System::kMxd)->append_event(frame, "key", kAwkwardPayload);
  expect_message_only_when_whole(System::kMxd, frame);
}

TEST(Drivers, NatsPingIsAnswered) {
  const Unit unit = driver_for(System::kNats)->decode("PING\r\nMSG");
  EXPECT_EQ(unit.kind, Unit::Kind::kPing);
  EXPECT_EQ(unit.bytes, "PONG\r\n");
}

TEST(Drivers, ServersErrorsEndTheRun) {
  EXPECT_THROW(driver_for(System::kNats)->decode("-ERR 'Slow Consumer'\r\n"), std::runtime_error);
  EXPECT_THROW(driver_for(System::kRedis)->decode("-NOAUTH Authentication required.\r\n"), std::runtime_error);
  EXPECT_THROW(driver_for(System::kZeromq)
                   ->decode("\x04\x06\x05"
                            "ERROR"),
               std::runtime_error);
  EXPECT_THROW(driver_for(System::kMxd)->decode(mx::proto::make_frame("\x20\x05")), std::runtime_error);
}

TEST(Drivers, MxdEventsAreWhatAClientSends) {
  std::string frame;
  driver_for(System::kMxd)->append_event(frame, make_key(7, 255), "payload");
  multiplexer::MultiplexerMessage message;
  ASSERT_TRUE(message.ParseFromString(frame.substr(mx::proto::kHeaderBytes)));
  EXPECT_EQ(frame, mx::proto::make_frame(message.SerializeAsString()));
  EXPECT_EQ(message.id() >> 63U, 1U);
  EXPECT_EQ(message.sender() >> 63U, 1U);
  EXPECT_EQ(message.type(), message_type::kToAll);
  EXPECT_EQ(message.key(), "k000007.00000000ff");
}

}  // namespace
}  // namespace mxbench
