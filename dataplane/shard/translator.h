// Rewrites frames for a peer of the other checksum dialect, and batches for one that predates them. Shard thread.
#pragma once

#include <vector>

#include "dataplane/shard/losses.h"

namespace mx::dataplane {

inline bool needs_translation(const Run& run, proto::Dialect dialect) {
  return run.dialect != dialect || (run.is_batch && dialect == proto::Dialect::kLegacy);
}

class Translator {
 public:
  Translator(ShardContext& context, Losses& losses) : context_(context), losses_(losses) {}

  // The caller releases the result's block. Records that the peer could not take are counted and left out, so the
  // result may hold no frame. The records of a batch that went to several peers are not followed.
  Run translate(const Run& run, proto::Dialect dialect, PeerTypeIndex peer_type);

 private:
  Run split(const Run& batch, PeerTypeIndex peer_type);
  Run start(const Run& original, proto::Dialect dialect, std::size_t bytes);
  static void add_frame(Run& run, std::string_view body);

  ShardContext& context_;
  Losses& losses_;
  std::vector<std::string_view> records_;
};

}  // namespace mx::dataplane
