// A broker does not show its rules, but it sends a keyed search to the key's owner alone. So the answers to a sample of
// keys show which number of partitions it counts with. Any thread but the client's own.
#include "client/libraries/cluster/topic_check.h"

#include <algorithm>
#include <future>
#include <map>

#include "multiplexer/cluster/route_table.h"
#include "proto/bounds.h"
#include "proto/reserved.h"

namespace multiplexer::cluster {
namespace {

constexpr int kSampledKeys = 64;  // with two peers, each key halves the chance that a wrong number fits
constexpr int kMaxSamples = 4;
constexpr float kSearchSeconds = 0.5F;

using KeyOwners = std::map<std::string, NodeId>;

// One broker's answers. A key whose owner is silent is left out.
KeyOwners sample_owners(ThreadedClient& client, std::uint32_t topic_type) {
  BackendForPacketSearch wanted;
  wanted.set_packet_type(topic_type);
  MultiplexerMessage search = client.new_message(mx::proto::message_type::kSearch, wanted.SerializeAsString());
  const auto lane = std::make_shared<Lane>(true);
  std::map<std::string, std::future<NodeId>> answers;
  for (int number = 0; number < kSampledKeys; ++number) {
    search.set_key(std::to_string(number));
    const auto answer = std::make_shared<std::promise<NodeId>>();
    answers[search.key()] = answer->get_future();
    const auto note = [answer](const ThreadedClient::Result& result) {
      answer->set_value(result.outcome == ThreadedClient::REPLIED ? result.reply.third->sender() : 0);
    };
    client.query(search, note, kSearchSeconds, lane);
  }
  KeyOwners owners;
  for (auto& [key, answer] : answers) {
    if (const NodeId owner = answer.get(); owner != 0) owners[key] = owner;
  }
  return owners;
}

// A key's owner among all peers is also its owner among any of them that include it.
bool explains(std::uint32_t partitions, const KeyOwners& owners, std::span<const NodeId> peers) {
  return std::all_of(owners.begin(), owners.end(), [&](const auto& entry) {
    return rendezvous_owner(peers, partition_of(entry.first, partitions)) == entry.second;
  });
}

std::string describe_rule(const KeyOwners& owners, std::span<const NodeId> peers) {
  const bool several = std::any_of(owners.begin(), owners.end(),
                                   [&](const auto& entry) { return entry.second != owners.begin()->second; });
  for (std::uint32_t partitions = 1; several && partitions <= mx::proto::kMaxPartitions; ++partitions) {
    if (explains(partitions, owners, peers)) return "has " + std::to_string(partitions);
  }
  return "is not `whom: OWNER` with that number";
}

}  // namespace

std::optional<std::string> topic_mismatch(ThreadedClient& client, std::uint32_t topic_type, const LeaseGroup& group) {
  KeyOwners previous;
  for (int sample = 0; sample < kMaxSamples; ++sample) {
    KeyOwners owners = sample_owners(client, topic_type);
    std::vector<NodeId> peers;
    if (client.routing().any()) peers.push_back(client.instance_id());
    for (const auto& [key, owner] : owners) {
      if (std::find(peers.begin(), peers.end(), owner) == peers.end()) peers.push_back(owner);
    }
    if (explains(group.partitions, owners, peers)) break;
    // A peer that came or went during a sample spoils it, so only the same answers twice count.
    if (owners == previous) {
      return "lease group " + group.service + "/" + group.context + " has " + std::to_string(group.partitions) +
             " partitions, but the brokers' rule for its topic, type " + std::to_string(topic_type) + ", " +
             describe_rule(owners, peers);
    }
    previous = std::move(owners);
  }
  return std::nullopt;
}

}  // namespace multiplexer::cluster
