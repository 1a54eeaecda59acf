#include "control/cli/record_printer.h"

#include <fmt/core.h>

#include "control/cli/json.h"
#include "control/cli/output.h"

namespace mx::cli {
namespace {

using multiplexer::Record;

// People read a type's name; a script gets its number, and the name beside it.
class RecordFields {
 public:
  RecordFields(const Names& names, bool json) : names_(names), json_(json) {}

  // Returns the kind of record.
  std::string add(const Record& record) {
    switch (record.event_case()) {
      case Record::kHeader:
        return add(record.header()), "HEADER";
      case Record::kPeer:
        return add(record.peer()), multiplexer::PeerEvent::Kind_Name(record.peer().kind());
      case Record::kRules:
        return add(record.rules()), "RULES";
      case Record::kGap:
        if (record.gap().has_records()) fields_["records"] = record.gap().records();
        return "GAP";
      case Record::kRouted:
        add(record.routed());
        return record.routed().has_disposition()
                   ? multiplexer::RoutedMessage::Disposition_Name(record.routed().disposition())
                   : "UNKNOWN";
      default:
        return "UNKNOWN";
    }
  }

  const Json& fields() const { return fields_; }

 private:
  void add(const multiplexer::RecordingHeader& header) {
    fields_["rules_fingerprint"] = header.rules_fingerprint();
    fields_["label"] = header.label();
    fields_["payload_limit"] = header.payload_limit();
  }

  void add(const multiplexer::PeerEvent& peer) {
    add_id("peer", peer.peer_id());
    add_type("peer_type", names_.peers, peer.peer_type());
    if (peer.has_any()) fields_["any"] = peer.any();
    if (peer.has_all()) fields_["all"] = peer.all();
    if (peer.has_last_resort()) fields_["last_resort"] = peer.last_resort();
  }

  void add(const multiplexer::RulesEvent& rules) {
    fields_["rules_fingerprint"] = rules.fingerprint();
    fields_["path"] = rules.path();
    fields_["message_types"] = rules.message_types();
    fields_["peer_types"] = rules.peer_types();
  }

  void add(const multiplexer::RoutedMessage& routed) {
    add_type("type", names_.types, routed.type());
    add_id("id", routed.id());
    add_id("sender", routed.sender());
    add_type("from_peer_type", names_.peers, routed.from_peer_type());
    add_id("recipient", routed.recipient());
    add_type("recipient_peer_type", names_.peers, routed.recipient_peer_type());
    add_id("to", routed.to());
    add_id("references", routed.references());
    if (routed.has_key()) set_bytes(fields_, "key", routed.key());
    if (!routed.workflow().empty()) set_bytes(fields_, "workflow", routed.workflow());
    if (routed.error_reported()) fields_["error_reported"] = true;
    if (routed.batch()) fields_["batch"] = true;
    if (routed.retained()) fields_["retained"] = true;
    if (routed.truncated()) fields_["truncated"] = true;
    set_bytes(fields_, "payload", routed.payload());
  }

  void add_id(const char* name, std::uint64_t id) {
    if (id != 0) fields_[name] = std::to_string(id);
  }

  void add_type(const std::string& name, const NameTable& table, std::uint32_t number) {
    if (number == 0) return;
    if (json_) fields_[name] = number;
    fields_[json_ ? name + "_name" : name] = table.name(number);
  }

  const Names& names_;
  bool json_;
  Json fields_ = Json::object();
};

}  // namespace

void RecordPrinter::print(const Record& record) const {
  RecordFields event(names_, json_);
  const std::string kind = event.add(record);
  const std::string time = format_time(record.timestamp_us());
  if (!json_) {
    print_line(fmt::format("{} broker={} {} {}", time, record.multiplexer_id(), kind, format_fields(event.fields())));
    return;
  }
  Json line{{"time", time}, {"broker", std::to_string(record.multiplexer_id())}, {"event", kind}};
  line.update(event.fields());
  print_json(line);
}

}  // namespace mx::cli
