// Rewrites frames for a peer of the other checksum dialect, and batches for one that predates them. Shard thread.
#pragma once

#include <vector>

#include "dataplane/shard/context.h"
#include "dataplane/shard/parcel.h"

namespace mx::dataplane {

inline bool needs_translation(const Parcel& parcel, proto::Dialect dialect) {
  return parcel.dialect != dialect || (parcel.is_batch && dialect == proto::Dialect::kLegacy);
}

class Translator {
 public:
  explicit Translator(ShardContext& context) : context_(context) {}

  // The caller releases the result's block. Records that the peer could not take are counted and left out, so the
  // result may hold no frame.
  Parcel translate(const Parcel& parcel, proto::Dialect dialect, PeerTypeIndex peer_type);

 private:
  Parcel split(const Parcel& batch, PeerTypeIndex peer_type);
  Parcel start(const Parcel& original, proto::Dialect dialect, std::size_t bytes);
  static void add_frame(Parcel& parcel, std::string_view body);

  ShardContext& context_;
  std::vector<std::string_view> records_;
};

}  // namespace mx::dataplane
