// Frames that are summed piece by piece as they arrive.
#include <random>

#include "test/rig/sample.h"

namespace mx::rig {
namespace {

class LargeFrames : public testing::TestWithParam<proto::Dialect> {
 protected:
  LargeFrames() {
    rig.weather.read_size = [this](std::size_t available_bytes) {
      return std::min<std::size_t>(available_bytes, random_() % 2 == 0 ? 1 + random_() % 9 : 100'000);
    };
  }

  std::string payload() {
    std::string bytes;
    for (const std::size_t size = 600'000 + random_() % 1000; bytes.size() < size;) {
      bytes.append(1000 + random_() % 1000, static_cast<char>(random_()));
    }
    return bytes;
  }

  Rig rig{kRules};
  Client& reader = rig.join(kHoarder);

 private:
  std::mt19937 random_{1};
};

INSTANTIATE_TEST_SUITE_P(InEachDialect, LargeFrames,
                         testing::Values(proto::Dialect::kCurrent, proto::Dialect::kLegacy));

TEST_P(LargeFrames, ArriveFromFewSendersAndFromMoreThanThereAreSumsFor) {
  std::vector<Client*> senders;
  for (const std::size_t count : {2, 11}) {
    while (senders.size() < count) senders.push_back(&rig.join(kClient, {.dialect = GetParam()}));
    for (Client* const sender : senders) sender->send(kToAllHoarders, payload());
    rig.settle();
    EXPECT_EQ(reader.take_ids().size(), count);
  }
}

TEST_P(LargeFrames, AChangedByteIsFoundWhereverItIs) {
  for (const std::size_t from_end : {1, 300'000, 599'999}) {
    Client& sender = rig.join(kClient, {.dialect = GetParam()});
    sender.send(kToAllHoarders, payload());
    sender.socket.input[sender.socket.input.size() - from_end] ^= 1;
    rig.settle();
  }
  EXPECT_EQ(rig.closes(CloseReason::kBadChecksum), 3U);
  EXPECT_TRUE(reader.take_ids().empty());
}

}  // namespace
}  // namespace mx::rig
