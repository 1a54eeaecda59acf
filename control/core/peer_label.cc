#include "control/core/peer_label.h"

#include <fmt/core.h>

#include "proto/bounds.h"
#include "proto/text.h"

namespace mx::control {

PeerLabel::PeerLabel(const multiplexer::WelcomeMessage& welcome)
    : name(welcome.name(), 0, proto::kMaxPeerTextBytes),
      host(welcome.host(), 0, proto::kMaxPeerTextBytes),
      pid(welcome.pid()),
      sdk_version(welcome.sdk_version(), 0, proto::kMaxPeerTextBytes),
      identity(welcome.identity(), 0, proto::kMaxPeerTextBytes) {}

void PeerLabel::set_filters(const dataplane::WireFilters& wire) {
  std::string text;
  std::size_t patterns = 0;
  for (const multiplexer::KeyFilter& filter : wire) {
    patterns += filter.pattern_size();
    if (text.size() > proto::kMaxPeerTextBytes) continue;
    text += fmt::format("{}{}:", text.empty() ? "" : "; ", filter.type());
    for (int at = 0; at < filter.pattern_size() && text.size() <= proto::kMaxPeerTextBytes; ++at)
      text.append(" ").append(filter.pattern(at));
  }
  const bool is_cut = text.size() > proto::kMaxPeerTextBytes;
  filters = text.substr(0, proto::kMaxPeerTextBytes) + (is_cut ? fmt::format("... ({} patterns)", patterns) : "");
}

std::string PeerLabel::to_text() const {
  std::string text;
  const auto add = [&](const char* field, const std::string& value) {
    if (!value.empty()) text += fmt::format(R"( {}="{}")", field, proto::escaped(value));
  };
  add("name", name);
  add("host", host);
  if (pid != 0) text += fmt::format(" pid={}", pid);
  add("sdk", sdk_version);
  add("identity", identity);
  add("filters", filters);
  return text;
}

std::string PeerLabel::to_json() const {
  return fmt::format(R"("name":"{}","host":"{}","pid":{},"sdk_version":"{}","identity":"{}","filters":"{}")",
                     proto::escaped(name), proto::escaped(host), pid, proto::escaped(sdk_version),
                     proto::escaped(identity), proto::escaped(filters));
}

}  // namespace mx::control
