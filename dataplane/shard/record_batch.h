// What a shard has routed, on its way to the recordings and taps. A message is held once, however many records it
// makes. The shard fills it, and after that nobody changes it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dataplane/routing/drop_reason.h"

namespace mx::dataplane {

struct RecordBatch {
  struct Message {
    std::uint64_t id = 0;
    std::uint64_t sender = 0;
    std::uint64_t to = 0;
    std::uint64_t references = 0;
    std::uint32_t type = 0;
    std::uint32_t workflow_bytes = 0;
    std::uint32_t payload_bytes = 0;
    std::uint32_t key_bytes = 0;
    bool has_key = false;
    bool is_batch = false;
    bool is_truncated = false;
    std::size_t text_offset = 0;  // of its workflow, which its payload and key follow

    bool operator==(const Message&) const = default;
  };

  struct Outcome {
    std::uint32_t from_peer_type = 0;
    std::uint64_t recipient = 0;
    std::uint32_t recipient_peer_type = 0;
    std::optional<DropReason> drop;
    bool reported = false;
    bool in_snapshot = false;
  };

  struct Record {
    std::size_t message;
    Outcome outcome;
  };

  std::string_view workflow(const Message& message) const { return text(message.text_offset, message.workflow_bytes); }
  std::string_view payload(const Message& message) const {
    return text(message.text_offset + message.workflow_bytes, message.payload_bytes);
  }
  std::string_view key(const Message& message) const {
    return text(message.text_offset + message.workflow_bytes + message.payload_bytes, message.key_bytes);
  }

  // With what carries it from thread to thread.
  std::size_t memory_bytes() const {
    return 512 + texts.capacity() + messages.capacity() * sizeof(Message) + records.capacity() * sizeof(Record);
  }

  std::uint64_t lost_before = 0;  // records that the shard had to drop since its last batch
  std::uint64_t timestamp_us = 0;
  std::vector<Message> messages;
  std::vector<Record> records;
  std::string texts;
  std::shared_ptr<void> credit;

 private:
  std::string_view text(std::size_t offset, std::size_t bytes) const { return {texts.data() + offset, bytes}; }
};

}  // namespace mx::dataplane
