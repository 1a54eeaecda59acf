// Recordings and taps that fall behind: who waits, and how what is lost is marked.
#include <google/protobuf/io/zero_copy_stream_impl.h>

#include <filesystem>
#include <fstream>

#include "multiplexer/Recording.pb.h"
#include "proto/delimited.h"
#include "test/rig/sample.h"

namespace mx::rig {
namespace {

using Records = std::vector<multiplexer::Record>;

Records records_in(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  google::protobuf::io::IstreamInputStream stream(&file);
  Records records;
  for (multiplexer::Record record; proto::read_delimited(stream, record) == proto::ReadResult::kMessage;) {
    records.push_back(record);
  }
  return records;
}

// Every message must be there in order, or in a gap at exactly its place. Returns how many are in gaps.
std::uint64_t missing_of(const Ids& sent, const Records& records) {
  std::size_t next = 0;
  std::uint64_t missing = 0;
  for (const multiplexer::Record& record : records) {
    missing += record.gap().records();
    next += record.gap().records();
    if (record.has_routed()) {
      EXPECT_EQ(record.routed().id(), sent.at(next++));
    }
  }
  EXPECT_EQ(next, sent.size());
  return missing;
}

class Recordings : public testing::Test {
 protected:
  ~Recordings() override { std::filesystem::remove_all(folder); }

  static std::string make_folder() {
    std::string path = testing::TempDir() + "recordings-XXXXXX";
    require(mkdtemp(path.data()) != nullptr, "cannot make a folder");
    return path;
  }

  void start(const control::Policy& policy) {
    rig.emplace(kRules, dataplane::Settings{.shards = 2}, policy);
    disk = rig->worker(control::Lane::kRecording);
    sender = &rig->join(kClient);
    worker = &rig->join(kWorker, {.shard = 1});
    controller = policy.record_path.empty() ? &rig->join(proto::peer_type::kRecordingController) : nullptr;
  }

  multiplexer::RecordingStatus ask(const std::string& request) {
    controller->send(message_type::kRecordingControl,
                     from_text<multiplexer::RecordingControl>(request).SerializeAsString());
    rig->settle();
    return take_tapped();
  }

  // Returns the status that came among them, if one did.
  multiplexer::RecordingStatus take_tapped() {
    multiplexer::RecordingStatus status;
    for (const Message& message : controller->take()) {
      if (message.type() == message_type::kRecordingRecord) tapped.push_back(payload_of<multiplexer::Record>(message));
      if (message.type() == message_type::kRecordingStatus) status = payload_of<multiplexer::RecordingStatus>(message);
    }
    return status;
  }

  void send(std::size_t count, std::size_t payload_bytes = 500 * kKiB) {
    sent = sent + sender->send_many(kToAnyWorker, count, payload_bytes);
    rig->settle();
  }
  bool all_came() {
    came = came + worker->take_ids();
    return came == sent;
  }

  const std::string folder = make_folder();
  const std::string path = folder + "/all.rec";
  std::optional<Rig> rig;
  unsigned disk = 0;
  Client* sender = nullptr;
  Client* worker = nullptr;
  Client* controller = nullptr;
  Ids sent;
  Ids came;
  Records tapped;
};

TEST_F(Recordings, RecordHoldsSendersWhileTheDiskIsSlowAndLosesNothing) {
  start({.record_path = path});
  rig->freeze(disk);
  send(100);
  for (int round = 0; round < 3; ++round) {
    rig->advance(4s);
    EXPECT_FALSE(all_came());
    EXPECT_LT(rig->shared.records.used_bytes(), 10 * std::int64_t{kMiB});
    rig->thaw(disk);
    rig->step(disk);
    rig->freeze(disk);
  }
  rig->thaw(disk);
  rig->advance(1s);
  EXPECT_TRUE(all_came());
  EXPECT_EQ(missing_of(sent, records_in(path)), 0U);
}

TEST_F(Recordings, RecordIsGivenUpOnAfterFiveSecondsAndWaitedForAgainOnceItWrites) {
  start({.record_path = path});
  rig->advance(1s);
  rig->freeze(disk);
  send(80);
  rig->advance(4900ms);
  EXPECT_FALSE(all_came());
  rig->advance(700ms);
  EXPECT_TRUE(all_came());
  rig->thaw(disk);
  rig->advance(1s);
  const std::uint64_t missing = missing_of(sent, records_in(path));
  EXPECT_GT(missing, 0U);

  rig->freeze(disk);
  send(30);
  EXPECT_FALSE(all_came());
  rig->thaw(disk);
  rig->advance(1s);
  EXPECT_EQ(missing_of(sent, records_in(path)), missing);
}

TEST_F(Recordings, AStuckDiskCostsAStopNoMessage) {
  start({.record_path = path});
  rig->freeze(disk);
  send(30);
  rig->controller.stop();
  rig->advance(2s);
  EXPECT_TRUE(all_came());
}

TEST_F(Recordings, APauseOfTheWholeBrokerIsNotTheDisksFault) {
  start({.record_path = path});
  rig->freeze(disk);
  send(30);
  rig->clock.time += 20s;
  rig->advance(1s);
  EXPECT_FALSE(all_came());
}

TEST_F(Recordings, AMessageIsHeldOnceForAllItsRecords) {
  start({.record_path = path});
  for (int index = 0; index < 99; ++index) rig->join(kWorker);
  rig->freeze(disk);
  const Ids ids(100, sender->send(kToAllWorkers, std::string(100 * kKiB, 'x')));
  rig->settle();
  EXPECT_LT(rig->shared.records.used_bytes(), std::int64_t{kMiB});
  rig->thaw(disk);
  rig->advance(1s);
  EXPECT_EQ(missing_of(ids, records_in(path)), 0U);
}

TEST_F(Recordings, OneOnDemandHoldsNobodyAndMarksWhatTheDiskOrTheControlThreadMissed) {
  start({.recording_folder = folder});
  const std::string file = ask("action: START label: 'a'").path();
  for (const unsigned slow : {disk, rig->control_thread()}) {
    rig->freeze(slow);
    send(80);
    EXPECT_TRUE(all_came());
    rig->thaw(slow);
    rig->settle();
    if (slow == disk) send(1);
  }
  const std::uint64_t dropped = ask("action: STOP").dropped();
  EXPECT_GT(dropped, rig->total(&ShardCounters::recording_dropped));
  EXPECT_GT(rig->total(&ShardCounters::recording_dropped), 0U);
  EXPECT_EQ(missing_of(sent, records_in(file)), dropped);
}

TEST_F(Recordings, ATapHoldsNobodyAndHasEachGapInItsPlace) {
  start({.allows_taps = true});
  rig->reload(std::string(kRules) + "peer { type: 3 name: 'TAP' queue_size: 4 }");
  ask("action: TAP");
  const auto overflow = [&] {
    controller->stop_reading();
    for (int round = 0; round < 20; ++round) send(1, 10);
    EXPECT_TRUE(all_came());
  };
  overflow();
  controller->read_on();
  rig->advance(1s);
  take_tapped();
  EXPECT_GT(missing_of(sent, tapped), 0U);  // though no record has followed

  rig->freeze(rig->control_thread());
  send(80);
  rig->thaw(rig->control_thread());
  rig->settle();
  send(1);
  overflow();
  ask("action: UNTAP");
  controller->read_on();
  rig->advance(1s);
  const std::uint64_t dropped = take_tapped().dropped();
  EXPECT_EQ(missing_of(sent, tapped), dropped);
}

}  // namespace
}  // namespace mx::rig
