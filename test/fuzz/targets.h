// The fuzz targets but for packets.cc, which stands alone. Each throws when what it checks does not hold.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

namespace mx::fuzz {

struct Target {
  const char* name;
  void (*run)(std::string_view input);
  std::vector<std::string> (*seeds)();  // well-formed inputs to start from
};

extern const Target kFrames, kEnvelope, kBatches, kHttp, kRecordings, kEndpoints, kRules;

inline constexpr std::array kTargets = {&kFrames, &kEnvelope, &kBatches, &kHttp, &kRecordings, &kEndpoints, &kRules};

}  // namespace mx::fuzz
