// Sorts what arrives: the protocol's own goes to its part of the engine, and the rest waits for the program. Under the
// engine's lock.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "client/src/engine/connection.h"
#include "client/src/engine/ids.h"

namespace multiplexer::detail {

struct Arrival {
  template <typename MakeView>
  Arrival(const InputBlockPtr& source, MakeView make_view) : view(make_view()), block(source) {}

  MessageView view;
  InputBlockPtr block;  // what the view points into
};

// A message object that held more than this is not kept for the next one.
inline constexpr std::size_t kKeptMessageBytes = 1024 * 1024;

// Any thread.
void fill_message(MultiplexerMessage& message, const MessageView& view);
void fill_incoming(IncomingMessage& incoming, const MessageView& view);

template <typename Proto>
bool parse_payload(std::string_view payload, Proto& parsed) {
  // The partial form, because the other writes to standard error.
  return parsed.ParsePartialFromArray(payload.data(), static_cast<int>(payload.size())) && parsed.IsInitialized();
}

class Inbox {
 public:
  explicit Inbox(Engine& engine) : engine_(engine) {}

  void take(Connection& connection, const InputBlockPtr& block, std::string_view body,
            const mx::proto::Envelope& envelope);
  // Returns how many of the program's messages it was.
  std::size_t drop_while_closing(const mx::proto::Envelope& envelope);

  // A driver takes from the front, and calls note_handled() once the program has had them.
  Fifo<Arrival> unread;
  void note_handled(std::size_t count) { handled_ += count; }
  std::uint64_t arrived() const { return arrived_; }
  std::uint64_t handled() const { return handled_; }
  std::uint64_t in_hand() const { return arrived_ - handled_; }

  // While `why` is set, what arrives is logged and dropped.
  void set_discarding(const char* why) { discarding_ = why; }
  void discard(const MessageView& message, const char* why);  // only logs, so it needs no lock
  void discard_unread(const char* why);

  bool refusing() const { return refusing_; }
  void refuse_arrivals() { refusing_ = true; }
  void refuse(const MessageView& message);
  void refuse_unread();

  std::uint64_t dropped_while_closing() const { return dropped_while_closing_; }

 private:
  bool take_from_broker(Connection& connection, const mx::proto::Envelope& envelope);
  void take_batch(const InputBlockPtr& block, std::string_view body, const mx::proto::Envelope& batch);
  bool take_batch_report(const MessageView& report);
  // `make_view` makes the view where it will stay, since copying one just made stalls the processor.
  template <typename MakeView>
  void admit(const InputBlockPtr& block, MakeView make_view);

  Engine& engine_;
  RecentIds recent_ids_;
  std::vector<std::string_view> records_;
  std::uint64_t arrived_ = 0;
  std::uint64_t handled_ = 0;
  std::uint64_t dropped_while_closing_ = 0;
  const char* discarding_ = nullptr;
  bool refusing_ = false;
};

}  // namespace multiplexer::detail
