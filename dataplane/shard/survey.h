// Describes a shard's connections to the control thread. Shard thread.
#pragma once

#include "dataplane/shard/connections.h"

namespace mx::dataplane {

Surveyed answer_survey(const Survey& survey, ShardContext& context, Connections& connections);

}  // namespace mx::dataplane
