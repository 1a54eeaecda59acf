#include "control/core/peers_file.h"

#include "control/core/replace_file.h"
#include "control/log/log.h"
#include "proto/text.h"

namespace mx::control {

PeersFile::PeersFile(Context& context) : context_(context) {
  if (!context.policy.peers_file.empty()) replace_file(context.policy.peers_file, "");
}

void PeersFile::note_change() {
  changed_ = true;
  if (context_.policy.peers_file.empty() || std::exchange(busy_, true)) return;
  context_.scheduler.after(std::chrono::milliseconds(20), [this] { write(); });
}

void PeersFile::finish(const Task& done) {
  if (context_.policy.peers_file.empty()) return done();
  write();
  context_.scheduler.offload(Lane::kFiles, [done] { return done; });
}

void PeersFile::write() {
  changed_ = false;
  std::string lines;
  for (const Member* const member : context_.registry.peers()) {
    const dataplane::PeerType& type = context_.type_of(*member);
    lines += fmt::format("{} {} {}\n", member->peer.id, proto::printable(type.name), type.number);
  }
  context_.scheduler.offload(Lane::kFiles, [this, lines = std::move(lines)]() -> Task {
    std::string error;
    try {
      replace_file(context_.policy.peers_file, lines);
    } catch (const std::system_error& failure) {
      error = failure.what();
    }
    return [this, error] {
      if (!std::exchange(failing_, !error.empty()) && failing_) log::error("--peers-file: {}", error);
      busy_ = false;
      if (changed_) note_change();
    };
  });
}

}  // namespace mx::control
