#include "dataplane/shard/mail.h"

#include <algorithm>

namespace mx::dataplane {

Parcel Letter::parcel() const {
  const auto* const inline_frames = reinterpret_cast<const char*>(addressees().data() + addressee_count);
  return {block != nullptr ? block->bytes() : std::string_view(inline_frames, inline_bytes),
          block,
          frames,
          dialect,
          is_batch,
          Instant(Duration(number))};
}

Mail::Mail(ShardContext& context)
    : context_(context), mailboxes_(context.fabric.ports[context.shard].mailboxes), routes_(context.settings.shards) {}

// Every shard has stopped by now, and letters that came after this one's last turn are still to be freed.
Mail::~Mail() {
  collect([](unsigned, const Letter&) {});
  for (Route& route : routes_) {
    while (route.newest != nullptr) context_.pool.release(std::exchange(route.newest, route.newest->next));
  }
}

void Mail::post(unsigned shard, Letter letter, std::span<const Addressee> addressees, std::string_view bytes) {
  constexpr std::size_t kMaxChunkBytes = 64 * 1024;
  letter.addressee_count = addressees.size();
  letter.inline_bytes = bytes.size();
  const std::size_t size = letter.size();

  Route& route = routes_[shard];
  if (route.newest == nullptr || route.newest->spare() < size) {
    const std::size_t previous_bytes = route.newest != nullptr ? route.newest->size : 0;
    Block* const chunk = context_.pool.allocate(std::max(size, std::min(4 * previous_bytes, kMaxChunkBytes)));
    if (route.newest == nullptr) {
      route.oldest = chunk;
      unpublished_.push_back(shard);
    }
    chunk->next = std::exchange(route.newest, chunk);
    route.in_flight_bytes += chunk->capacity;
  }
  auto* const placed = new (route.newest->end()) Letter(letter);
  Addressee* const after =
      std::uninitialized_copy(addressees.begin(), addressees.end(), reinterpret_cast<Addressee*>(placed + 1));
  bytes.copy(reinterpret_cast<char*>(after), bytes.size());
  route.newest->size += size;
}

void Mail::post_to_all_others(const Letter& letter, std::span<const Addressee> addressees) {
  for (unsigned shard = 0; shard < routes_.size(); ++shard) {
    if (shard != context_.shard) post(shard, letter, addressees);
  }
}

void Mail::post_frames(unsigned shard, const Parcel& parcel, std::span<const Addressee> addressees) {
  Letter letter{.kind = Letter::Kind::kFrames,
                .dialect = parcel.dialect,
                .is_batch = parcel.is_batch,
                .frames = parcel.frames,
                .number = static_cast<std::uint64_t>(parcel.sampled_at.time_since_epoch().count())};
  if (!parcel.is_shared()) return post(shard, letter, addressees, parcel.bytes);
  letter.block = parcel.block->share();
  routes_[shard].in_flight_bytes += parcel.block->capacity;
  post(shard, letter, addressees);
}

bool Mail::publish() {
  if (unpublished_.empty()) return false;
  for (const unsigned shard : unpublished_) {
    Route& route = routes_[shard];
    Port& port = context_.fabric.ports[shard];
    port.mailboxes[context_.shard].push(std::exchange(route.newest, nullptr), route.oldest);
    port.doorbell.ring();
  }
  unpublished_.clear();
  return true;
}

bool Mail::has_incoming() const {
  return std::any_of(mailboxes_.begin(), mailboxes_.end(), [](const auto& mailbox) { return !mailbox.empty(); });
}

void Mail::finish(unsigned from, Block* block) {
  std::size_t& owed_bytes = routes_[from].owed_credit_bytes;
  owed_bytes += block->capacity;
  context_.pool.release(block);
  // Less than this cannot hold the sender, so it can wait for more.
  if (owed_bytes >= kCreditBytes / 4)
    post(from, {.kind = Letter::Kind::kCredit, .number = std::exchange(owed_bytes, 0)});
}

}  // namespace mx::dataplane
