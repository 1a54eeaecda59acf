#include "dataplane/shard/throttle.h"

#include <algorithm>

namespace mx::dataplane {
namespace {

constexpr double kBurstSeconds = 0.1;
constexpr double kShortestHoldSeconds = 0.005;  // so that a high rate does not wake the shard for each message
constexpr double kLongestHoldSeconds = 10;      // the entry of a connection that has closed lasts this long
constexpr double kUnlimited = 1e18;

double refilled(double tokens, double rate, double seconds) {
  return rate == 0 ? kUnlimited : std::min(tokens + rate * seconds, std::max(1.0, rate * kBurstSeconds));
}

double seconds_to_wait(double tokens, double rate) {
  return tokens >= 1 ? 0 : (std::max(1.0, rate * kShortestHoldSeconds) - tokens) / rate;
}

}  // namespace

Throttle::Bucket& Throttle::bucket_of(const Connection& sender) {
  const ConnectionHandle handle = sender.handle;
  if (handle.stream >= buckets_.size()) buckets_.resize(handle.stream + 1);
  Bucket& bucket = buckets_[handle.stream];
  if (bucket.generation != handle.generation) bucket = {handle.generation, kUnlimited, kUnlimited, context_.now};
  const PeerType& type = context_.rules->peer_types()[sender.peer_type];
  const double seconds = to_seconds(context_.now - std::exchange(bucket.as_of, context_.now));
  bucket.messages = refilled(bucket.messages, type.messages_per_second, seconds);
  bucket.bytes = refilled(bucket.bytes, type.bytes_per_second, seconds);
  return bucket;
}

bool Throttle::hold_if_spent(Connection& sender, const Bucket& bucket) {
  const PeerType& type = context_.rules->peer_types()[sender.peer_type];
  const double seconds = std::max(seconds_to_wait(bucket.messages, type.messages_per_second),
                                  seconds_to_wait(bucket.bytes, type.bytes_per_second));
  if (seconds == 0) return false;
  const Duration wait = from_seconds(std::min(seconds, kLongestHoldSeconds)) + Duration(1);
  held_.push({context_.now + wait, context_.now, connections_.hold(sender)});
  return true;
}

std::size_t Throttle::allow(Connection& sender, std::string_view bytes) {
  const Bucket& bucket = bucket_of(sender);
  if (hold_if_spent(sender, bucket)) return 0;
  const auto most_bytes = static_cast<std::size_t>(std::min(bucket.bytes, static_cast<double>(bytes.size())));
  if (sender.partial_frame != nullptr) return most_bytes;  // the splitter stops at its end
  std::size_t size = 0;
  for (auto frames = static_cast<std::uint64_t>(bucket.messages); frames > 0 && size < most_bytes; --frames) {
    if (most_bytes - size < proto::kHeaderBytes) return most_bytes;
    size += proto::kHeaderBytes + proto::read_header(&bytes[size]).body_bytes;
  }
  return std::min(size, most_bytes);
}

void Throttle::charge(const Connection& sender, std::uint64_t frames, std::size_t bytes) {
  Bucket& bucket = buckets_[sender.handle.stream];
  bucket.messages -= static_cast<double>(frames);
  bucket.bytes -= static_cast<double>(bytes);
}

void Throttle::charge_records(Connection& sender, std::uint64_t records) {
  Bucket& bucket = buckets_[sender.handle.stream];
  bucket.messages -= static_cast<double>(records);
  hold_if_spent(sender, bucket);
}

void Throttle::release_until(Instant time) {
  for (; !held_.empty() && held_.top().until <= time; held_.pop()) {
    context_.counters.throttled_ns.add((context_.now - held_.top().since).count());
    connections_.release(held_.top().sender);
  }
}

}  // namespace mx::dataplane
